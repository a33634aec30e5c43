"""Conditions such as `user.risk_score > 0.7`: true, false, or unknown with a reason.

rule-engine parses and computes. Three of its habits would let a restriction lapse in silence, and are replaced here:
built-in attributes shadow data, values of different types are simply unequal, and an error on one side of `and` or `or`
hides what the other side says.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeVar

import rule_engine
from rule_engine import ast
from rule_engine.types import coerce_value

MAX_CONDITION_CHARS = 4000
ROOTS = ("user", "caller", "tenant", "tool", "action", "arguments", "time")
TOOL_ROOTS = frozenset({"tool", "action"})
# The roots whose attributes are fixed, so that a misspelt one is an error in the configuration.
ATTRIBUTES = {
    "caller": ("id", "name", "tenant", "roles", "permissions"),
    "tenant": ("id", "name"),
    "tool": (
        *("name", "category", "tags", "action", "idempotency", "permissions", "owner", "version", "state"),
        *("method", "path", "target_type", "read_only", "destructive"),
    ),
    "time": ("hour", "minute", "clock", "weekday", "day", "month", "date"),
}
# Stands among a test's paths when it reads `$now`, `$today` or `$random`.
VOLATILE = ("$",)

Path = tuple[str, ...]
T = TypeVar("T")


class Verdict(NamedTuple):
    """`holds` is None when the condition cannot be evaluated. `reason` then names paths, never their values."""

    holds: bool | None
    reason: str = ""


TRUE, FALSE = Verdict(True), Verdict(False)


class Named(dict[str, Any]):
    """Attributes that also stand for their `name`, so that `tenant == "shop"` and `tenant.id == "shop"` both work."""


class _Unknown(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Clause:
    """A part of a condition with no `and`, `or` or `not` on top."""

    expression: Any
    paths: frozenset[Path]
    roots: frozenset[str]

    def evaluate(self, values: Mapping[str, Any]) -> Verdict:
        try:
            return TRUE if self.expression.evaluate(values) else FALSE
        except _Unknown as unknown:
            return Verdict(None, str(unknown))
        except (rule_engine.EngineError, ArithmeticError, AttributeError, TypeError, ValueError, RecursionError):
            # The library's own messages may quote the data.
            names = " or ".join(sorted(".".join(path) for path in self.paths - {VOLATILE}))
            return Verdict(None, f"{names or 'a value'} has the wrong type or lacks an item")


class Condition:
    def __init__(self, text: str, expression: Any, roots: Collection[str]) -> None:
        self.text = text
        self.clauses: list[Clause] = []
        self._tree = self._split(expression, roots)
        self.paths = frozenset(path for clause in self.clauses for path in clause.paths)
        self.roots = frozenset(path[0] for path in self.paths)

    def evaluate(self, values: Mapping[str, Any]) -> Verdict:
        return self.fold(lambda clause: clause.evaluate(values), _both, _either, _negate)

    def fold(
        self,
        value_of: Callable[[Clause], T],
        both: Callable[[T, T], T],
        either: Callable[[T, T], T],
        negate: Callable[[T], T],
    ) -> T:
        """Combine the clauses' values in a logic of the caller's choosing."""

        def walk(node: Any) -> T:
            if isinstance(node, Clause):
                return value_of(node)
            if node[0] == "not":
                return negate(walk(node[1]))
            return (both if node[0] == "and" else either)(walk(node[1]), walk(node[2]))

        return walk(self._tree)

    def _split(self, node: Any, roots: Collection[str]) -> Any:
        if isinstance(node, ast.LogicExpression):
            return node.type, self._split(node.left, roots), self._split(node.right, roots)
        if isinstance(node, ast.UnaryExpression) and node.type == "not":
            return "not", self._split(node.right, roots)
        paths: set[Path] = set()
        expression = _rewrite(node, frozenset(), paths)
        for path in sorted(paths - {VOLATILE}):
            _check_name(path[0], roots, "")
            if len(path) > 1 and path[0] in ATTRIBUTES and path[1] not in _TEXT_ATTRIBUTES:
                _check_name(path[1], ATTRIBUTES[path[0]], f"{path[0]}.")
        self.clauses.append(Clause(expression, frozenset(paths), frozenset(path[0] for path in paths)))
        return self.clauses[-1]


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return reduce(_either, verdicts, FALSE)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return reduce(_both, verdicts, TRUE)


def _both(left: Verdict, right: Verdict) -> Verdict:
    return right if left.holds or right.holds is False else left


def _either(left: Verdict, right: Verdict) -> Verdict:
    return right if left.holds is False or right.holds else left


def _negate(verdict: Verdict) -> Verdict:
    return verdict if verdict.holds is None else Verdict(not verdict.holds)


_TEXT_ATTRIBUTES = ("starts_with", "ends_with", "as_lower", "as_upper")
# The library's parser is one shared object.
_parsing = threading.Lock()


@lru_cache(maxsize=4096)
def compile_condition(text: str, roots: tuple[str, ...] = ROOTS) -> Condition:
    """Raises ValueError with the cause."""
    if len(text) > MAX_CONDITION_CHARS:
        raise ValueError(f"a condition may have at most {MAX_CONDITION_CHARS} characters")
    try:
        with _parsing:
            rule = rule_engine.Rule(" ".join(text.splitlines()), rule_engine.Context(default_timezone="utc"))
        return Condition(text, rule.statement.expression, roots)
    except rule_engine.RuleSyntaxError as error:
        where = f"at {error.token.value!r}" if error.token else "at its end"
        hint = "it takes ==, !=, <, >, in, and, or, not, and text in straight quotes"
        raise ValueError(f"cannot read the condition {text!r} {where[:40]}; {hint}") from None
    except rule_engine.EngineError as error:
        raise ValueError(f"cannot read the condition {text!r}: {error.message}") from None
    except (RecursionError, ArithmeticError, TypeError):
        raise ValueError(f"cannot read the condition {text!r}: it is too deep, or its constants do not fit") from None


def check_condition(text: str, roots: Collection[str] = ROOTS) -> None:
    """Raises ValueError with the cause."""
    compile_condition(text, tuple(roots))


def evaluate(text: str, values: Mapping[str, Any], roots: Collection[str] = ROOTS) -> Verdict:
    return compile_condition(text, tuple(roots)).evaluate(values)


def _check_name(name: str, known: Collection[str], prefix: str) -> None:
    if name not in known:
        close = get_close_matches(name.lower(), [*known, "true", "false", "null"], n=1)
        hint = f"did you mean `{prefix}{close[0]}`?" if close else f"use {', '.join(prefix + k for k in known)}"
        raise ValueError(f"unknown name `{prefix}{name}` in the condition (text needs quotes); {hint}")


class _Lookup:
    """A root or an attribute. It converts only the value that it ends at, where the library would copy the root."""

    result_type = rule_engine.DataType.UNDEFINED

    def __init__(self, node: Any, parent: Any = None) -> None:
        self.name, self.context, self.parent = node.name, node.context, parent
        self.safe = getattr(node, "safe", False)
        self.label: str = f"{parent.label}.{node.name}" if isinstance(parent, _Lookup) else node.name

    def find(self, values: Mapping[str, Any]) -> Any:
        if self.parent is None:
            owner: Any = values
        else:
            owner = self.parent.find(values) if isinstance(self.parent, _Lookup) else self.parent.evaluate(values)
        if isinstance(owner, Mapping) and self.name in owner:
            return owner[self.name]
        if owner is not None and (isinstance(owner, Named) or not isinstance(owner, Mapping)):
            try:
                return self.context.resolve_attribute(values, _convert(owner), self.name)
            except rule_engine.AttributeResolutionError:
                pass
        if self.safe:
            return None
        raise _Unknown(f"{self.label} is missing")

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        return _convert(self.find(values))


def _convert(value: Any) -> Any:
    return value["name"] if isinstance(value, Named) else coerce_value(value, verify_type=False)


class _Equality:
    """`==`, `!=` and `in`, which refuse to compare a number with text. Anything may be compared with null."""

    result_type = rule_engine.DataType.BOOLEAN

    def __init__(self, operator: str, left: Any, right: Any) -> None:
        self.operator, self.left, self.right = operator, left, right

    def evaluate(self, values: Mapping[str, Any]) -> bool:
        left, right = self.left.evaluate(values), self.right.evaluate(values)
        listed = self.operator == "in" and not isinstance(right, str)
        kinds = {type(other) for other in (right if listed else [right]) if other is not None}
        if left is not None and kinds and type(left) not in kinds:
            raise TypeError
        return left in right if self.operator == "in" else (left == right) == (self.operator == "eq")


_CHILDREN = ("left", "right", "container", "member", "item", "start", "stop", "function", "arguments", "value")
_BRANCHES = ("condition", "case_true", "case_false", "result")


def _rewrite(node: Any, local: frozenset[str], paths: set[Path]) -> Any:
    """Swap in the nodes above, and note each path that is read. `local` has the variables of comprehensions."""
    if isinstance(node, tuple | list):
        return type(node)(_rewrite(part, local, paths) for part in node)
    if not isinstance(node, ast.ExpressionBase):
        return node
    if isinstance(node, ast.SymbolExpression | ast.GetAttributeExpression):
        return _rewrite_path(node, local, paths)
    if isinstance(node, ast.ComprehensionExpression):
        node.iterable = _rewrite(node.iterable, local, paths)
        local |= {node.variable}
    for name in (*_CHILDREN, *_BRANCHES):
        if hasattr(node, name):
            setattr(node, name, _rewrite(getattr(node, name), local, paths))
    if type(node) is ast.ComparisonExpression:
        return _Equality(node.type, node.left, node.right)
    if isinstance(node, ast.ContainsExpression):
        return _Equality("in", node.member, node.container)
    return node


def _rewrite_path(node: Any, local: frozenset[str], paths: set[Path]) -> Any:
    base, *attributes = reversed(list(_chain(node)))
    if not isinstance(base, ast.SymbolExpression):
        found = _rewrite(base, local, paths)
    elif base.scope or base.name in local:
        found = base
        if base.scope and base.name in ("now", "today", "random"):
            paths.add(VOLATILE)
    else:
        found = _Lookup(base)
        paths.add((base.name, *(attribute.name for attribute in attributes)))
    for attribute in attributes:
        found = _Lookup(attribute, found)
    return found


def _chain(node: Any) -> Iterator[Any]:
    while isinstance(node, ast.GetAttributeExpression):
        yield node
        node = node.object
    yield node
