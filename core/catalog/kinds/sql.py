"""SQL databases. The statement is the administrator's, and arguments are only ever bound parameters."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, field_validator

from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.templates import refuse_keys, require
from core.catalog.targets import Target
from core.catalog.tools import Action

# Bound to the call's own key, whatever the arguments say.
KEY_PARAMETER = "_idempotency_key"

_TOKEN = re.compile(
    r"""
      (?P<blank>    \s+ | --[^\n]* | /\*.*?\*/ )
    | (?P<end>      ; )
    | IN (?: \s*:(?P<list>[^\W\d]\w*+)(?!::) | \s*\(\s*:(?P<bracketed>[^\W\d]\w*)\s*\) )
    | (?<![\w\]]) :(?P<name>[^\W\d]\w*)
    | E'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*" | `[^`]*` | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
    | (?P<unclosed> ['"] | /\* )
    | :: | \w+ | .
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_NULL_TEST = re.compile(r"\s+IS\s+(NOT\s+)?NULL\b", re.IGNORECASE)
_BEFORE_CONDITION = {"(", "where", "and", "or", "not", "on", "when", "having"}
_TRANSACTION_CONTROL = {"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "prepare"}


class Bind(NamedTuple):
    argument: str
    # It follows IN, so each item of a list becomes a parameter.
    expands: bool
    # It is only tested with IS NULL, which gives PostgreSQL no type for it. So 0 is bound for null, and else 1.
    is_flag: bool = False


class Statement(NamedTuple):
    # For SQLAlchemy's `text`, which takes `:word` for a parameter even inside quotes: all other colons are escaped.
    text: str
    binds: dict[str, Bind]
    first_word: str


@lru_cache(maxsize=4096)
def parse_statement(statement: str) -> Statement:
    parts: list[str] = []
    keys: dict[Bind, str] = {}
    first_word, previous, ended = "", "", False
    for token in _TOKEN.finditer(statement):
        if token["unclosed"]:
            raise ValueError("has a quote or a comment that is never closed")
        if token["end"] or (ended and token["blank"]):
            ended = True
        elif ended:
            raise ValueError("should be one statement; join several with WITH, a procedure or a chain")
        elif name := token["name"] or token["list"] or token["bracketed"]:
            is_flag = token["name"] and previous in _BEFORE_CONDITION and _NULL_TEST.match(statement, token.end())
            bind = Bind(name, expands=not token["name"], is_flag=bool(is_flag))
            key = keys.setdefault(bind, f"p{len(keys)}")
            parts.append(f"IN :{key} " if bind.expands else f"NULLIF(:{key}, 0) " if is_flag else f":{key} ")
        else:
            parts.append(token[0].replace(":", r"\:"))
            first_word = first_word or (token[0].lower() if token[0].isalpha() else "")
        previous = previous if token["blank"] else token[0].lower()
    if not first_word:
        raise ValueError("is empty")
    if first_word in _TRANSACTION_CONTROL:
        raise ValueError("cannot start or end a transaction: each call is one already")
    return Statement("".join(parts), {key: bind for bind, key in keys.items()}, first_word)


class SqlOptions(Options):
    pool_size: int = Field(default=10, gt=0, le=500, description="Statements at once, for each worker process.")
    read_only_account: bool = Field(
        default=False, description="The account cannot write. For a database with no `SET TRANSACTION READ ONLY`."
    )

    def check_target(self, target: Target) -> None:
        refuse_keys(target, "headers", "oauth2")
        if target.tls:
            raise ValueError("a database takes its TLS settings in the URL, such as ?sslmode=verify-full&sslrootcert=…")
        if not re.match(r"\$\{|[\w+]+://", target.url):
            raise ValueError("its address should be like postgresql://USER:PASSWORD@HOST/NAME or sqlite:////PATH")


class SqlOperation(Operation):
    default_action: ClassVar[Action] = "query_database"

    statement: str = Field(description="One statement. `:name` binds the argument of that name.")
    defaults: dict[str, Any] = Field(default={}, description="Values for arguments that a call leaves out.")
    max_rows: int = Field(default=1000, gt=0, le=100_000, description="Further rows are left out, with a warning.")
    one_row: bool = Field(default=False, description="The result is the first row itself, or null.")
    rolls_back: bool | None = Field(
        default=None,
        description="A rollback undoes all that the statement does. By default true on PostgreSQL and SQLite, "
        "unless the statement is a COPY or names dblink.",
    )

    @field_validator("statement")
    @classmethod
    def _parses(cls, statement: str) -> str:
        parse_statement(statement)
        return statement

    def placeholders(self) -> frozenset[str]:
        names = frozenset(bind.argument for bind in parse_statement(self.statement).binds.values())
        return names - {KEY_PARAMETER, *self.defaults}

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        require(self.placeholders(), arguments)


KIND = Kind(SqlOperation, "activities.adapters.sql.adapter:SqlAdapter", SqlOptions)
