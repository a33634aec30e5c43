"""What overlays make of one tool's arguments: the schema that callers see, and the values that the gateway adds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from core.base.errors import InvalidArguments
from core.catalog.kinds.base import Operation
from core.catalog.overlays import ArgumentOverlay
from core.catalog.places import Place
from core.catalog.reserved_names import aliases_of, spellings_of, spread_of
from core.catalog.schema_edits import Schema, admitting, always_required, declarations, edited, is_closed
from core.catalog.schemas import BadSchema, check_input_schema, typed, validate_arguments
from core.catalog.tools import Presets, Tool
from core.chains.expressions import is_literal


class Fault(NamedTuple):
    place: Place
    message: str


class ArgumentChanges:
    def __init__(self, tool: Tool, operations: Sequence[Operation], replaced: Sequence[Schema] = ()) -> None:
        """`replaced` are the schemas that the tool had before its present one, oldest first."""
        self._tool, self._operations = tool, operations
        self._declared: dict[str, list[Any]] = {}
        # The latest schema that declares each argument.
        self._schemas: dict[str, Schema] = {}
        for schema in (*replaced, tool.input_schema):
            self._shown = declarations(schema)
            self._declared |= self._shown
            self._schemas |= dict.fromkeys(self._shown, schema)
        self._needed = {name for operation in operations for name in operation.placeholders()}
        self.names = self._declared.keys() | self._needed
        # By key, then by argument.
        self._said: dict[str, dict[str, Any]] = {key: {} for key in ArgumentOverlay.model_fields}
        self._places: dict[tuple[str, str], Place] = {}

    def add(self, arguments: Mapping[str, ArgumentOverlay], place: Place) -> tuple[str, ...]:
        """Over what was added before. Returns those of the arguments that the tool has."""
        for name in arguments:
            for key in arguments[name].model_fields_set:
                value = getattr(arguments[name], key)
                if key in ("fixed", "default"):
                    self._said["default" if key == "fixed" else "fixed"].pop(name, None)
                    value = typed(value, next(iter(self._declared.get(name, ())), None))
                self._said[key][name] = value
                self._places[key, name] = place.at(name, key)
        return tuple(name for name in arguments if name in self.names)

    def faults(self) -> Iterator[Fault]:
        tool, said = self._tool, self._said
        for key in ("fixed", "default"):
            for name, value in self._own(key).items():
                if cause := self._misfit(name, value):
                    yield Fault(self._places[key, name], f"{key}: the value does not fit '{tool.name}': {cause}")
        required = always_required(tool.input_schema) | self._needed
        for name in _set(said["hidden"]) & required - said["fixed"].keys() - said["default"].keys():
            message = f"hidden: '{tool.name}' requires '{name}', so give it a `fixed` value instead"
            yield Fault(self._places["hidden", name], message)

    def _own(self, key: str) -> dict[str, Any]:
        return {name: value for name, value in self._said[key].items() if name in self.names}

    def _misfit(self, name: str, value: Any) -> str | None:
        if value is None and name in self._needed:
            return f"'{name}' fills a placeholder, so it cannot be null"
        try:
            if is_literal(value):
                validate_arguments(self._alone(name), {name: value})
        except InvalidArguments as error:
            return error.message.partition(": ")[2].removesuffix(".")
        return None

    def _alone(self, name: str) -> Tool:
        """A tool that takes whatever this one takes for one argument, and needs no other."""
        own = self._declared.get(name) or [{}]
        schema: Schema = {"properties": {name: own[0] if len(own) == 1 else {"anyOf": own}}}
        # Only then with the definitions, so that thousands of like arguments share one validator.
        if "$ref" in json.dumps(own):
            schema |= {key: it for key, it in self._schemas[name].items() if key in ("$defs", "definitions")}
        try:
            check_input_schema(schema)
        except BadSchema:
            # It refers to some other part. Each call is still checked against the whole schema.
            schema = {}
        return Tool(name="it", input_schema=schema)

    def result(self) -> Tool:
        tool, said = self._tool, self._said
        fixed, defaults = self._own("fixed"), self._own("default")
        left_out = self.names - self._shown.keys() - self._needed
        reserved = fixed.keys() | _set(self._own("hidden")) | (defaults.keys() & left_out)
        reserved |= aliases_of(reserved, self.names - reserved, self._operations)
        # The target may well take an argument that the schema is silent on. It is refused, and nothing is sent for it.
        if (unknown := (said["fixed"].keys() | _set(said["hidden"])) - self.names) and not is_closed(tool.input_schema):
            reserved |= unknown
        described = {name: it for name, it in self._own("description").items() if it and name not in left_out}
        if not (reserved or defaults or described):
            return tool
        notes: dict[str, Schema] = {name: {"description": it} for name, it in described.items()}
        for name, value in defaults.items():
            notes[name] = notes.get(name, {}) | ({"default": value} if is_literal(value) else {})
        if notes and not self._shown:
            # A schema that declares one argument must declare each that the operation needs.
            notes = {name: {} for name in sorted(self._needed)} | notes
        notes = {name: note for name, note in notes.items() if name not in reserved}
        whole = admitting(tool.input_schema, ((fixed.keys() | defaults.keys()) & reserved) - self._shown.keys())
        schema = edited(whole, removed=reserved & self.names, optional=defaults, notes=notes)
        if not reserved and not defaults:
            return tool.model_copy(update={"input_schema": schema})
        presets = Presets(
            fixed=fixed,
            defaults=defaults,
            reserved=frozenset(reserved),
            open=frozenset(self.names - left_out - reserved),
            spellings=frozenset(spellings_of(reserved, defaults | fixed, self._operations)),
            spread=spread_of(self._operations),
            whole=Tool(name=tool.name, input_schema=whole),
            alone={name: self._alone(name) for name, value in (defaults | fixed).items() if not is_literal(value)},
        )
        return tool.model_copy(update={"input_schema": schema, "presets": presets})


def _set(flags: Mapping[str, Any]) -> set[str]:
    return {name for name, flag in flags.items() if flag}
