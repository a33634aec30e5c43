"""Programs on the worker's machine, run from an argument vector with no shell."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from core.base.errors import InvalidArguments
from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.http_styles import text_of, to_json
from core.catalog.kinds.templates import before_placeholders, fill, placeholders_in, refuse_keys, require
from core.catalog.targets import Target

# Linux takes 128 KiB for one argument, and at least as much for all of them.
MAX_ARGV_BYTES = 120_000

# Interpreters, and the options after which a word is code.
_CODE_FOLLOWS = {
    re.compile(r"(ba|da|z|k|fi|a|t?c)?sh|python[\d.]*"): re.compile(r"-[A-Za-z]*c"),
    re.compile(r"node|perl|ruby|php|pwsh"): re.compile(r"-[A-Za-z]{0,2}[eE]|-[prc]|--eval|--print|-Command"),
}


class CommandOptions(Options):
    cwd: str | None = Field(default=None, description="The working folder. By default, the gateway's.")
    env: dict[str, str] = Field(default={}, description="Variables beside PATH, HOME, LANG, TZ and TMPDIR.")

    def check_target(self, target: Target) -> None:
        refuse_keys(target, "url", "headers", "oauth2", "tls")
        if any(not name or "=" in name for name in self.env):
            raise ValueError("the name of a variable in 'env' cannot be empty or hold '='")


class CommandOperation(Operation):
    argv: tuple[str, ...] = Field(min_length=1, description="The program and its words. Arguments fill `{names}`.")
    stdin: str | None = Field(default=None, description="`json` for all the arguments, or a text with `{names}`.")
    defaults: dict[str, Any] = Field(
        default={}, description="Values for arguments that a call leaves out. With null, the word is left out."
    )
    output: Literal["auto", "json", "text"] = Field(
        default="auto", description="How to read standard output. `auto` parses a JSON object or array."
    )
    max_output_bytes: int = Field(default=1024 * 1024, gt=0, le=16 * 1024 * 1024, description="The rest is dropped.")
    ok_exit_codes: tuple[int, ...] = Field(default=(0,), min_length=1, description="These mean success.")
    refused_exit_codes: tuple[int, ...] = Field(
        default=(2, 64, 65, 66, 67, 77, 78),
        description="These mean that the program did nothing. The default is for reads: a write must list its own.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if placeholders_in(self.argv[0]):
            raise ValueError("argv: the program cannot hold a {placeholder}: arguments never choose what runs")
        if len(self.argv) == 1 and " " in self.argv[0] and "/" not in self.argv[0]:
            raise ValueError("argv: should be a list with one item for each word, since there is no shell")
        code_options: list[re.Pattern[str]] = []
        for before, word in zip(self.argv, self.argv[1:], strict=False):
            code_options += [option for name, option in _CODE_FOLLOWS.items() if name.fullmatch(PurePath(before).name)]
            if not placeholders_in(word):
                if not word.startswith("-") and PurePath(word).suffix in (".py", ".sh", ".js", ".pl", ".rb", ".php"):
                    code_options = []
            elif any(option.fullmatch(before) for option in code_options):
                raise ValueError(
                    f"argv: a {{placeholder}} after {before} would be run as code; pass it as a later word. "
                    "For braces of the script's own, write {{name}}"
                )
            elif re.fullmatch(r"-|--[^=]*", before_placeholders(word)):
                raise ValueError("argv: a {placeholder} cannot name an option; write --option={name}")
        return self

    def placeholders(self) -> frozenset[str]:
        return placeholders_in(*self.argv, self.stdin or "") - set(self.defaults)

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        self.words(arguments)
        self.input(arguments)

    def refuses_with(self, exit_code: int, *, is_read: bool) -> bool:
        """The conventional codes say what was wrong, not when it was noticed: sh, make and tar exit 2 halfway."""
        return exit_code in self.refused_exit_codes and (is_read or "refused_exit_codes" in self.model_fields_set)

    def words(self, arguments: Mapping[str, Any], variable: Callable[[str], str] = str) -> list[str]:
        """Raises `InvalidArguments`."""
        values = self._values(arguments)
        words: list[str] = []
        options_ended = False
        for template in self.argv:
            names = sorted(placeholders_in(template))
            if not names:
                words.append(fill(template, str, variable))
                # A fixed word after `--` may be a second program, with options of its own.
                options_ended = template == "--"
                continue
            if absent := [name for name in names if values[name] is None]:
                # Leaving a word out shifts the others, so only the administrator may allow it.
                require(absent, {name: None for name, value in self.defaults.items() if value is None})
                continue
            if template == f"{{{names[0]}}}" and isinstance(values[names[0]], list):
                filled = [text_of(item) for item in values[names[0]]]
            else:
                filled = [fill(template, lambda name: text_of(values[name]), variable)]
            for word in filled:
                if word.startswith("-") and not template.startswith("-") and not options_ended:
                    raise InvalidArguments(f"'{names[0]}' cannot start with '-': the program would read an option.")
                if b"\0" in _encoded(word):
                    raise InvalidArguments(f"'{names[0]}' cannot hold a NUL character.")
            words += filled
        if sum(len(word.encode()) + 9 for word in words) > MAX_ARGV_BYTES:
            raise InvalidArguments(f"The arguments make a command of over {MAX_ARGV_BYTES:,} bytes. Send less.")
        return words

    def input(self, arguments: Mapping[str, Any], variable: Callable[[str], str] = str) -> bytes:
        values = self._values(arguments)
        if self.stdin == "json":
            return _encoded(to_json(values))
        return _encoded(fill(self.stdin or "", lambda name: text_of(values[name]), variable))

    def _values(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        require(self.placeholders(), arguments)
        return {**self.defaults, **arguments}


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeError:
        raise InvalidArguments("The arguments hold text that is not valid Unicode.") from None


KIND = Kind(CommandOperation, "activities.adapters.command.adapter:CommandAdapter", CommandOptions, needs_url=False)
