"""Which tools a subject may see, worked out for all of a catalog's tools at once.

A clause about the tool alone is evaluated once for a catalog, and a clause about the subject or the time once for a
request. Requests that agree on the latter share an answer, so a request costs the same however many tools there are.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from core.auth.identity import Subject
from core.catalog.catalog import Catalog
from core.catalog.policies import Rule
from core.policy.conditions import ATTRIBUTES, TOOL_ROOTS, VOLATILE, Clause, Path, compile_condition
from core.policy.facts import subject_facts, time_facts, tool_fact, tool_facts
from core.policy.patterns import matcher

# In this order, `and` is the least of two values and `or` the greatest.
_NO, _UNKNOWN, _YES = 0, 1, 2
_LEVELS = {False: _NO, None: _UNKNOWN, True: _YES}
_MAX_REQUESTS, _MAX_ANSWERS = 4096, 64

# The least and the most that a condition can come to once the arguments are known: numbers, or one for each act.
Span = tuple[Any, Any]
T = TypeVar("T")


class Visibility:
    def __init__(self, catalog: Catalog) -> None:
        self._tools = [tool for tool in catalog.tools.values() if tool.state != "retired"]
        self._names = [tool.name for tool in self._tools]
        self._acts = [(tool, act) for tool in self._tools for act in tool.acts]
        self._first_acts = np.cumsum([0, *(len(tool.acts) for tool in self._tools)])[:-1]
        self._rules = catalog.routing.rules
        self._named = [(self._matching(rule.allow), self._matching(rule.deny)) for rule in self._rules]
        self._needs, self._need_of = _group(tool.permissions for tool in self._tools)
        self._groups: dict[Clause, tuple[list[int], NDArray[np.intp]]] = {}
        self._fixed: dict[Clause, NDArray[np.int8]] = {}
        self._varying = [
            (rule, clause)
            for rule in self._rules
            if rule.condition
            for clause in compile_condition(rule.condition).clauses
            if "arguments" not in clause.roots and not clause.roots <= TOOL_ROOTS
        ]
        self._requests: OrderedDict[Hashable, bytes] = OrderedDict()
        self._answers: OrderedDict[bytes, frozenset[str]] = OrderedDict()

    def of(self, subject: Subject, off: frozenset[str]) -> frozenset[str]:
        facts = subject_facts(subject) if self._rules else {}
        key = (subject.permissions, off, *(self._sign(clause, _timed(facts, rule)) for rule, clause in self._varying))
        bits = _remember(self._requests, key, _MAX_REQUESTS, lambda: self._work_out(subject, facts, off))
        return _remember(self._answers, bits, _MAX_ANSWERS, lambda: self._unpack(bits))

    def _sign(self, clause: Clause, facts: Mapping[str, Any]) -> Hashable:
        """All that a clause takes from the request."""
        if not clause.roots & TOOL_ROOTS:
            return clause.evaluate(facts).holds
        return tuple(
            int(time.time()) if path == VOLATILE else repr(_reach(facts, path))
            for path in clause.paths
            if path[0] not in TOOL_ROOTS
        )

    def _work_out(self, subject: Subject, facts: Mapping[str, Any], off: frozenset[str]) -> bytes:
        holds = matcher(subject.permissions)
        permitted = np.array([all(map(holds, self._tools[index].permissions)) for index in self._needs], dtype=bool)
        allowed = permitted[self._need_of]
        denied = np.fromiter(map(off.__contains__, self._names), dtype=bool, count=len(self._names))
        for rule, (grants, refuses) in zip(self._rules, self._named, strict=True):
            least, most = self._span(rule, _timed(facts, rule))
            allowed |= grants & (self._by_tool(np.minimum, most) == _YES)
            denied |= refuses & (self._by_tool(np.maximum, least) != _NO)
        return np.packbits(allowed & ~denied).tobytes()

    def _by_tool(self, combine: np.ufunc, levels: Any) -> Any:
        return combine.reduceat(levels, self._first_acts) if np.ndim(levels) else levels

    def _unpack(self, bits: bytes) -> frozenset[str]:
        shown = np.flatnonzero(np.unpackbits(np.frombuffer(bits, dtype=np.uint8)))
        return frozenset(map(self._names.__getitem__, shown.tolist()))

    def _span(self, rule: Rule, facts: Mapping[str, Any]) -> Span:
        def span_of(clause: Clause) -> Span:
            if "arguments" in clause.roots:
                return _NO, _YES
            level = self._level(clause, facts)
            return level, level

        if rule.condition is None:
            return _YES, _YES
        return compile_condition(rule.condition).fold(
            span_of,
            lambda a, b: (np.minimum(a[0], b[0]), np.minimum(a[1], b[1])),
            lambda a, b: (np.maximum(a[0], b[0]), np.maximum(a[1], b[1])),
            lambda a: (_YES - a[1], _YES - a[0]),
        )

    def _level(self, clause: Clause, facts: Mapping[str, Any]) -> int | NDArray[np.int8]:
        if not clause.roots & TOOL_ROOTS:
            return _LEVELS[clause.evaluate(facts).holds]
        if clause in self._fixed:
            return self._fixed[clause]
        if clause not in self._groups:
            paths = [path for path in clause.paths if path[0] in TOOL_ROOTS]
            fields = [_tool_field(path) for path in paths]
            self._groups[clause] = _group(tuple(tool_fact(*act, name) for name in fields) for act in self._acts)
        samples, group_of = self._groups[clause]
        verdicts = (clause.evaluate({**facts, **tool_facts(*self._acts[index])}) for index in samples)
        levels = np.array([_LEVELS[verdict.holds] for verdict in verdicts], dtype=np.int8)[group_of]
        if clause.roots <= TOOL_ROOTS:
            self._fixed[clause] = levels
        return levels

    def _matching(self, patterns: tuple[str, ...]) -> NDArray[np.bool_]:
        if not patterns or "*" in patterns:
            return np.full(len(self._names), bool(patterns))
        return np.fromiter(map(matcher(patterns), self._names), dtype=bool, count=len(self._names))


def _group(traits: Iterable[Hashable]) -> tuple[list[int], NDArray[np.intp]]:
    """The index of one sample of each distinct trait, and each trait's place among those."""
    first: dict[Hashable, int] = {}
    leaders = [first.setdefault(trait, index) for index, trait in enumerate(traits)]
    samples = list(first.values())
    return samples, np.searchsorted(samples, leaders)


def _tool_field(path: Path) -> str:
    if path[0] == "action":
        return "action"
    return path[1] if len(path) > 1 and path[1] in ATTRIBUTES["tool"] else "name"


def _timed(facts: Mapping[str, Any], rule: Rule) -> Mapping[str, Any]:
    reads_time = rule.condition is not None and "time" in compile_condition(rule.condition).roots
    return {**facts, **time_facts(rule.timezone)} if reads_time else facts


def _reach(value: Any, path: Path) -> tuple[int, Any]:
    """As far along the path as the data goes."""
    for depth, name in enumerate(path):
        if not isinstance(value, Mapping) or name not in value:
            return (-1, None) if type(value) is dict else (depth, value)
        value = value[name]
    return len(path), value


def _remember(memory: OrderedDict[Any, T], key: Hashable, most: int, make: Callable[[], T]) -> T:
    found = memory.pop(key, None)
    memory[key] = found = make() if found is None else found
    if len(memory) > most:
        memory.popitem(last=False)
    return found
