"""JMESPath: evaluating it, and finding and filling in each `{"$from": …}` of a value."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.lexer import Lexer
from jmespath.parser import ParsedResult
from jmespath.visitor import TreeInterpreter

from core.catalog.chains import MAX_ARGUMENT_BYTES
from core.policy.sizes import size_up_to

FROM = "$from"
MAX_EXPRESSION_CHARS = 1000
# `[@, @] | [@, @] | …` doubles its input at each stage. This bounds the product of all such widths.
MAX_GROWTH = 256
# In steps of the interpreter: a few seconds, and enough to filter and reshape 100,000 records.
MAX_WORK = 3_000_000
_BYTES_A_STEP = 8
_BUILDERS = ("multi_select_list", "multi_select_dict")
# A quoted piece, which stays as it is, or a bare name.
_PIECE = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`)|(?<=steps\.)[\w-]+|\w+""")


class _Bounded(Functions):
    @signature({"types": ["string"]}, {"types": ["array-string"]})  # type: ignore[untyped-decorator,unused-ignore]
    def _func_join(self, separator: str, array: list[str]) -> str:
        if len(separator) * len(array) + sum(map(len, array)) > MAX_ARGUMENT_BYTES:
            raise JMESPathError(f"join() would make more than {MAX_ARGUMENT_BYTES} characters")
        return separator.join(array)

    @signature({"types": []})  # type: ignore[untyped-decorator,unused-ignore]
    def _func_to_string(self, value: Any) -> str | None:
        """What is missing stays missing, and does not become the text "null"."""
        return (
            value
            if value is None or isinstance(value, str)
            else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        )


_OPTIONS = jmespath.Options(custom_functions=_Bounded())


class _TooMuchWork(Exception):
    pass


class _Metered(TreeInterpreter):
    """Pays for work before doing it. An expression's shape does not tell its cost: `[*].`[1, 2]`[]` doubles a list."""

    def __init__(self) -> None:
        super().__init__(_OPTIONS)
        self._left = MAX_WORK

    def _spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise _TooMuchWork

    def _read_through(self, value: Any) -> None:
        self._spend(size_up_to(value, (self._left + 1) * _BYTES_A_STEP) // _BYTES_A_STEP)

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        self._spend(1)
        return super().visit(node, *args)

    def visit_flatten(self, node: Any, value: Any) -> Any:
        base = self.visit(node["children"][0], value)
        if isinstance(base, list):
            self._spend(len(base) + sum(len(item) for item in base if isinstance(item, list)))
        return super().visit_flatten(_given(node, [base]), value)

    def visit_slice(self, node: Any, value: Any) -> Any:
        part = super().visit_slice(node, value)
        self._spend(len(part or ()))
        return part

    def visit_comparator(self, node: Any, value: Any) -> Any:
        sides = [self.visit(child, value) for child in node["children"]]
        if all(isinstance(side, dict | list) for side in sides):
            self._read_through(sides[1])
        return super().visit_comparator(_given(node, sides), value)

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        name, arguments = node["value"], [self.visit(child, value) for child in node["children"]]
        if name == "to_string" or (name == "contains" and arguments and isinstance(arguments[-1], dict | list)):
            self._read_through(arguments[:1])
        elif name not in ("length", "type", "not_null"):
            self._spend(sum(map(_breadth, arguments)))
        result = super().visit_function_expression(_given(node, arguments), value)
        self._spend(_breadth(result) if name == "join" else 0)
        return result


def _given(node: Any, values: list[Any]) -> Any:
    """The node with its children evaluated."""
    return {**node, "children": [{"type": "literal", "value": value} for value in values]}


def _breadth(value: Any) -> int:
    if isinstance(value, str):
        return len(value) // _BYTES_A_STEP
    return len(value) if isinstance(value, dict | list) else 0


class Query:
    """JMESPath at a bounded cost. Raises `ValueError` with the cause, both when it is made and when it is evaluated."""

    _advice = ""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_EXPRESSION_CHARS:
            raise ValueError(f"an expression may have at most {MAX_EXPRESSION_CHARS} characters")
        self.text = text
        try:
            self._parsed: ParsedResult = jmespath.compile(_PIECE.sub(_quote, text))
            growth = _growth(self._parsed.parsed)
        except (JMESPathError, RecursionError) as error:
            raise ValueError(f"`{text}` is not JMESPath: {str(error).splitlines()[0].rstrip(':')}") from None
        if growth > MAX_GROWTH:
            raise ValueError(f"`{text}` builds too many lists and objects{self._advice}")

    def check_functions(self) -> None:
        """The library finds these mistakes only when it has the data."""
        waiting: list[Any] = [self._parsed.parsed]
        while waiting:
            node = waiting.pop()
            children = [child for child in node["children"] if isinstance(child, dict)]
            waiting += children
            if node["type"] == "function_expression":
                _check_call(node["value"], len(children))

    def search(self, scope: Any) -> Any:
        try:
            return _Metered().visit(self._parsed.parsed, scope)
        except (_TooMuchWork, RecursionError):
            raise ValueError(f"`{self.text}` takes too much work on this data") from None
        except (JMESPathError, TypeError, ValueError, ArithmeticError, LookupError) as error:
            # Not the library's own message, which quotes the value.
            cause = getattr(error, "function_name", None)
            raise ValueError(f"`{self.text}` does not fit the data" + (f" in {cause}()" if cause else "")) from None


def _check_call(name: str, given: int) -> None:
    known = _Bounded.FUNCTION_TABLE  # type: ignore[attr-defined,unused-ignore]
    if name not in known:
        raise ValueError(f"JMESPath has no function {name}(). It has {', '.join(sorted(known))}")
    takes = known[name]["signature"]
    if given < len(takes) or (given > len(takes) and not takes[-1].get("variadic")):
        raise ValueError(f"{name}() takes {len(takes)} argument{'s' * (len(takes) > 1)}, not {given}")


class Expression(Query):
    """A query over a chain's input and steps."""

    _advice = "; use several `$from`"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        # It makes a list or an object, in which a missing member would stand as null.
        self.builds = self._parsed.parsed["type"] in _BUILDERS
        self.steps = frozenset(_steps_read(self._parsed.expression))


expression = lru_cache(maxsize=4096)(Expression)


def _quote(piece: re.Match[str]) -> str:
    """People write `steps.订单.id` and `steps.get-order.id`, which JMESPath reads only in quotes."""
    after_steps = piece.string.endswith("steps.", 0, piece.start())
    return f'"{piece[0]}"' if not piece[1] and (after_steps or not piece[0].isascii()) else piece[0]


def _growth(node: Any) -> int:
    if not isinstance(node, dict) or node["type"] == "literal":
        return 1
    sizes = [_growth(child) for child in node["children"]]
    if node["type"] == "function_expression" and node["value"] == "to_string":
        return 2 * sum(sizes)  # Escaping can double a text.
    return sum(sizes) if node["type"] in _BUILDERS else prod(sizes)


def _steps_read(text: str) -> Iterator[str]:
    tokens = [(token["type"], token["value"]) for token in Lexer().tokenize(text)]
    for index, (kind, value) in enumerate(tokens):
        is_root = kind.endswith("identifier") and value == "steps" and (not index or tokens[index - 1][0] != "dot")
        if is_root and tokens[index + 1][0] != "colon":
            if tokens[index + 1][0] != "dot" or not tokens[index + 2][0].endswith("identifier"):
                raise ValueError(f"`{text}` must name a step, as in `steps.order.id`")
            yield str(tokens[index + 2][1])


def fill(template: Any, value_of: Callable[[Expression], Any]) -> Any:
    if isinstance(template, dict):
        if FROM not in template:
            return {name: fill(part, value_of) for name, part in template.items()}
        if len(template) > 1 or not isinstance(template[FROM], str):
            raise ValueError(f'`{FROM}` stands alone and holds text, as in {{"{FROM}": "steps.order.id"}}')
        return value_of(expression(template[FROM]))
    return [fill(part, value_of) for part in template] if isinstance(template, list) else template


def _expressions(template: Any) -> list[Expression]:
    found: list[Expression] = []
    fill(template, found.append)
    return found


def steps_in(template: Any) -> set[str]:
    return {name for each in _expressions(template) for name in each.steps}


def is_literal(template: Any) -> bool:
    return not _expressions(template)
