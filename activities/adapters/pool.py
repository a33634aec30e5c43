"""One adapter for each target type in use."""

import asyncio
import pkgutil
from pathlib import Path

from activities.adapters.base import Adapter
from activities.adapters.python.adapter import PythonAdapter
from agent_reach import AdapterFault, NeverSent
from core.base.variables import MissingVariable, Variables
from core.catalog.kinds import kind_of
from core.catalog.targets import Target

# On top of the target's connect timeout.
_PROBE_S = 3


class Adapters:
    def __init__(self, python_folder: Path | None) -> None:
        self.python = PythonAdapter(python_folder)
        self._by_type: dict[str, Adapter] = {"python": self.python}

    def add(self, target_type: str, adapter: Adapter) -> None:
        self._by_type[target_type] = adapter

    async def of(self, target_type: str) -> Adapter:
        if target_type not in self._by_type:
            kind = kind_of(target_type)
            try:
                adapter_class = await asyncio.to_thread(pkgutil.resolve_name, kind.adapter)
            except ImportError as error:
                missing = f"the gateway's `{kind.extra}` extra" if kind.extra else f"the module {error.name}"
                message = f"Targets of type {target_type} need {missing}, which is not installed."
                raise NeverSent(message, transient=False) from error
            if target_type not in self._by_type:
                self._by_type[target_type] = adapter_class()
        return self._by_type[target_type]

    async def probe(self, target: Target) -> str | None:
        """What is wrong with the target, if anything."""
        try:
            adapter = await self.of(target.type)
            async with asyncio.timeout(target.connect_timeout_ms / 1000 + _PROBE_S):
                await adapter.probe(target, Variables())
        except TimeoutError:
            return "The health check timed out."
        except (AdapterFault, MissingVariable) as fault:
            return str(fault)
        except Exception as error:
            return f"The health check raised {type(error).__name__}."
        return None

    async def aclose(self) -> None:
        await asyncio.gather(*(adapter.aclose() for adapter in self._by_type.values()), return_exceptions=True)
