"""What can be told of a script without running it.

It is read as tokens and not as a tree, since the interpreter's Python is newer than the gateway's may be.
"""

import ast
import builtins
import io
import keyword
import re
import tokenize
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from textwrap import dedent
from tokenize import TokenInfo

from pydantic_monty import Monty, MontyCrashedError, MontyRuntimeError, MontySyntaxError

from core.base.errors import InvalidScript

CALLS = ("call", "result")
_BUILTINS = {name for name in vars(builtins) if not (keyword.iskeyword(name) or name.startswith("_"))}
_SILENT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)
_DEPTH = {**dict.fromkeys("([{", 1), **dict.fromkeys(")]}", -1)}
# What the interpreter would refuse only on reaching it, perhaps after writes.
_UNSUPPORTED = {
    ("return_exceptions", "="): "`asyncio.gather` takes no `return_exceptions`. Gather `result(…)`, which never raises",
    ("time", ".", "sleep"): "`time.sleep` is not available. Use `await asyncio.sleep`",
}


def plain(code: str) -> str:
    """As an editor may have saved it, or a model fenced or indented it. Lines keep their numbers."""
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    fenced = re.fullmatch(r"```\w*(\n.*\n)```", code.strip(), re.DOTALL)
    code = fenced[1] if fenced else code
    return dedent(code) if re.match(r"\n*[ \t]", code) else code


def _tokens(code: str) -> list[TokenInfo]:
    """As far as they can be read. `check_code` tells what is wrong with the rest."""
    found = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            if token.type not in _SILENT:
                found.append(token)
    return found


def is_name(text: str) -> bool:
    return 0 < len(text) <= 200 and text.isprintable()


def named_tools(code: str) -> dict[str, int]:
    """Each tool that a call or its undo names in plain text, with the first line that does."""
    tokens = _tokens(code)
    words = [token.string for token in tokens]
    own = {words[at + 1] for at, word in enumerate(words[:-1]) if word == "def"}
    found: dict[str, int] = {}
    for at, word in enumerate(words):
        if word in CALLS and word not in own and words[at + 1 : at + 2] == ["("] and words[at - 1] != ".":
            at += 4 if words[at + 2 : at + 4] == ["tool", "="] else 2
        elif re.fullmatch(r"""undo = \{ ["']tool["'] :""", " ".join(words[at : at + 5])):
            at += 5
        else:
            continue
        if words[at + 1 : at + 2] in ([","], [")"], ["}"]) and tokens[at].type == tokenize.STRING:
            with suppress(ValueError, SyntaxError):
                if isinstance(name := ast.literal_eval(words[at]), str) and is_name(name):
                    found.setdefault(name, tokens[at].start[0])
    return found


@lru_cache(maxsize=256)
def check_code(code: str) -> None:
    """Raises `InvalidScript`, naming the line. It starts a process, so it belongs in a thread."""
    try:
        with Monty(request_timeout=30) as pool, pool.checkout(limits={"max_memory": 2**26}) as session:
            # All of it is compiled, and it stops at the first line for an answer that never comes.
            session.feed_start(f"__stop__()\n{code}")
    except (MontySyntaxError, MontyRuntimeError) as error:
        where = f"Line {max(frames[-1].line - 1, 1)}: " if (frames := error.traceback()) else ""
        raise InvalidScript(f"{where}{error.display('msg')[:300]}.") from None
    except MontyCrashedError:
        raise InvalidScript("The code is too involved to be read.") from None
    tokens = _tokens(code)
    words = tuple(token.string for token in tokens)
    for at, token in enumerate(tokens):
        for spelling, advice in _UNSUPPORTED.items():
            if words[at : at + len(spelling)] == spelling:
                raise InvalidScript(f"Line {token.start[0]}: {advice}.")


def shadowed_builtins(code: str) -> list[str]:
    """Those that a `for` may use as its variable."""
    targets = re.findall(r"\bfor\b([\w\s,*()\[\]]{1,500}?)\bin\b", code)
    return sorted({name for name in re.findall(r"\w+", " ".join(targets)) if name in _BUILTINS})


def unused_calls(code: str) -> frozenset[tuple[int, int]]:
    """The line and column of each call whose result the code plainly does not look at."""
    tokens = _tokens(code)
    # Of the text, since the tokens do not show what an f-string names.
    names = Counter(re.findall(r"\w+", code))
    found = set()
    for statement in _statements(tokens):
        words = [token.string for token in statement]
        if words[1:3] == ["=", "await"] and (words[0] == "_" or names[words[0]] == 1):
            statement, words = statement[2:], words[2:]
        head = 2 if words[1:2] and words[1] in CALLS else 4 if words[1:4] == ["asyncio", ".", "gather"] else 0
        # Its first bracket must close at its end: `await call(…) or other()` looks at the result.
        if words[0] != "await" or not head or not all(accumulate(_DEPTH.get(word, 0) for word in words[head:-1])):
            continue
        inner = range(2, len(words)) if head == 4 else ()
        found |= {statement[at].start for at in (1, *inner) if at == 1 or words[at - 1] != "await"}
    return frozenset(found)


def _statements(tokens: list[TokenInfo]) -> Iterator[list[TokenInfo]]:
    statement: list[TokenInfo] = []
    depth = 0
    for token in tokens:
        depth += _DEPTH.get(token.string, 0)
        if token.type != tokenize.NEWLINE and (depth or token.string not in (":", ";")):
            statement.append(token)
        elif statement:
            # What stands before a colon is a condition or the like.
            if token.string != ":":
                yield statement
            statement = []
