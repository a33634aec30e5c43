"""Which major version of a tool a caller gets by its plain name."""

from collections import defaultdict
from weakref import WeakKeyDictionary

from sqlalchemy import select

from core.auth.identity import Caller
from core.catalog.catalog import Catalog
from core.catalog.chains import Step
from core.catalog.majors import name_of, split_major
from core.store.database import Store
from core.store.registry import subscriptions

REFRESH_S = 0.5

_suffixed: WeakKeyDictionary[Catalog, list[str]] = WeakKeyDictionary()


def versions_of(catalog: Catalog, family: str) -> list[str]:
    if catalog not in _suffixed:
        _suffixed[catalog] = [name for name in catalog.tools if split_major(name)[1] is not None]
    others = [name for name in _suffixed[catalog] if split_major(name)[0] == family]
    return [family, *others] if family in catalog.tools else others


class Pins:
    """A copy of the store's pins, so that they cost a call nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pins: dict[tuple[str, str], dict[str, int]] = {}
        self._asked = self._answered = 0

    async def refresh(self) -> None:
        self._asked = turn = self._asked + 1
        query = select(subscriptions).where(subscriptions.c.pin.is_not(None))
        pins: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for row in await self._store.read(lambda connection: connection.execute(query).all()):
            pins[row.tenant, row.caller][row.tool] = row.pin
        # A slow read must not bring back what a later one saw changed.
        if turn > self._answered:
            self._pins, self._answered = dict(pins), turn

    def resolve(self, catalog: Catalog, caller: Caller, name: str) -> str:
        """A pinned version that is gone resolves to a name that is refused, never to another version."""
        family, major = split_major(name)
        if major is None:
            major = self._pins.get((caller.tenant, caller.id), {}).get(name)
        return name if major is None else name_of(catalog.tools, family, major)

    def resolve_steps(self, catalog: Catalog, caller: Caller, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        """For a chain that the caller wrote. One in the configuration calls the versions that its author named."""

        def resolved(step: Step) -> Step:
            own, *undo = (it.model_copy(update={"tool": self.resolve(catalog, caller, it.tool)}) for it in step.calls)
            return step.model_copy(update={"tool": own.tool, "compensate": undo[0] if undo else None})

        return tuple(map(resolved, steps))

    def passed_over(self, catalog: Catalog, caller: Caller) -> frozenset[str]:
        """The other versions of the tools that the caller has pinned."""
        return frozenset(
            name
            for family, major in self._pins.get((caller.tenant, caller.id), {}).items()
            for name in versions_of(catalog, family)
            if name != name_of(catalog.tools, family, major)
        )
