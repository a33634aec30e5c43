"""What a step's expressions can see: the chain's input, the data of earlier steps, and the current item."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from core.base.errors import InvalidArguments
from core.catalog.chains import MAX_ARGUMENT_BYTES, MAX_ITEMS
from core.chains.expressions import FROM, Expression, fill
from core.chains.graph import CONDITION_ROOTS
from core.chains.withheld import leaves
from core.policy.conditions import evaluate
from core.policy.sizes import as_json, size_up_to


@dataclass(frozen=True)
class Views:
    """One value three ways."""

    # What is sent on: the caller's view, with the `unmasked` paths restored.
    sent: Any
    # The same with every masked or cut part changed.
    shaken: Any
    # The caller's view.
    shown: Any
    # The values behind `sent` that the caller may not see.
    hidden: tuple[str, ...] = ()

    @classmethod
    def plain(cls, value: Any) -> "Views":
        return cls(value, value, value)

    @classmethod
    def of_all(cls, parts: "list[Views]") -> "Views":
        return cls([part.sent for part in parts], [part.shaken for part in parts], [part.shown for part in parts])


@dataclass(frozen=True)
class Scope:
    """Its methods raise `InvalidArguments`."""

    input: Any
    steps: dict[str, Views]
    item: Views | None = None
    # The handle of each step that answered with one file.
    files: dict[str, Any] = field(default_factory=dict)

    def arguments(self, template: dict[str, Any], take_files: Collection[str] = ()) -> Views:
        filled = self._fill({name: self._file(it) if name in take_files else it for name, it in template.items()})
        if size_up_to(filled.sent, MAX_ARGUMENT_BYTES) > MAX_ARGUMENT_BYTES:
            raise InvalidArguments(f"A step's arguments may have at most {MAX_ARGUMENT_BYTES} bytes.")
        if not isinstance(filled.sent, dict):
            raise InvalidArguments("A step's arguments must be an object.")
        if as_json(filled.sent) != filled.sent:
            raise InvalidArguments("A step's arguments must be plain JSON, and not nested too deep.")
        if filled.sent == filled.shown:
            return filled
        # The sources too: a target may repeat a number without the prefix that the step joined to it.
        return replace(
            filled, hidden=tuple(text for views in (filled, *self.steps.values()) for text in _hidden_in(views))
        )

    def _file(self, template: Any) -> Any:
        """Where a file is taken, a whole step means its file. Its data may be that file's text, decoded and cut."""
        if isinstance(template, list):
            return list(map(self._file, template))
        return next((handle for name, handle in self.files.items() if template == {FROM: f"steps.{name}"}), template)

    def items(self, template: Any) -> list["Scope"]:
        """A scope for each item. An item may hold masked fields, as long as the step does not use them."""
        filled = self._fill(template, whole=False)
        if not isinstance(filled.sent, list):
            raise InvalidArguments("`for_each` needs a list.")
        if not all(isinstance(view, list) and len(view) == len(filled.sent) for view in (filled.shaken, filled.shown)):
            raise InvalidArguments("The list of `for_each` was cut, or depends on a masked value.")
        if len(filled.sent) > MAX_ITEMS:
            raise InvalidArguments(f"`for_each` takes at most {MAX_ITEMS} items, and got {len(filled.sent)}.")
        return [replace(self, item=Views(*item)) for item in zip(filled.sent, filled.shaken, filled.shown, strict=True)]

    def holds(self, condition: str) -> bool:
        verdict = evaluate(condition, self._roots("sent"), CONDITION_ROOTS)
        if verdict.holds is None:
            raise InvalidArguments(f"`if: {condition}` cannot be evaluated: {verdict.reason}.")
        if evaluate(condition, self._roots("shaken"), CONDITION_ROOTS).holds != verdict.holds:
            raise InvalidArguments(f"`if: {condition}` depends on a value that was masked or cut.")
        return verdict.holds

    def output(self, template: Any) -> Any:
        """For the caller: masked values stay masked, and a missing one is null."""
        return fill(template, lambda expression: self._search(expression, "shown", lenient=True))

    def _fill(self, template: Any, *, whole: bool = True) -> Views:
        def sent(expression: Expression) -> Any:
            value = self._search(expression, "sent")
            if value is None or (expression.builds and None in (value.values() if isinstance(value, dict) else value)):
                raise InvalidArguments(f"`{expression.text}` found no value.")
            if whole and value != self._search(expression, "shaken", lenient=True):
                raise InvalidArguments(f"`{expression.text}` is a value that was masked or cut, so it is not sent on.")
            return value

        filled = fill(template, sent)
        shaken = filled if whole else fill(template, lambda each: self._search(each, "shaken", lenient=True))
        return Views(filled, shaken, self.output(template))

    def _search(self, expression: Expression, view: str, *, lenient: bool = False) -> Any:
        try:
            return expression.search(self._roots(view))
        except ValueError as error:
            if lenient:
                return None
            raise InvalidArguments(f"{error}.") from None

    def _roots(self, view: str) -> dict[str, Any]:
        roots = {"input": self.input, "steps": {name: getattr(step, view) for name, step in self.steps.items()}}
        return {**roots, "item": getattr(self.item, view)} if self.item else roots


def _hidden_in(views: Views) -> list[str]:
    shown = dict(leaves(views.shown))
    return [str(leaf) for path, leaf in leaves(views.sent) if shown.get(path) != leaf]
