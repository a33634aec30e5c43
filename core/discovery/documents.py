"""What is searched of a tool: a few short texts for the model, and five fields of words."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from core.catalog.tools import Tool
from core.discovery.chinese import in_english
from core.discovery.embedding import Embedder
from core.discovery.intents import Intent, is_verb
from core.discovery.operations import Operation, arguments_of, family_of, operation_of
from core.discovery.text import phrases, split_identifier, terms, tidy
from core.discovery.thesaurus import words_for

MAX_PHRASES = 6
MAX_DEEDS = 40
MAX_EXAMPLES = 100
MAX_FIELD_CHARS = 4000
MAX_SCHEMA_TEXTS = 300
_NAMESPACE = re.compile(r"__|[./]")


class Document(NamedTuple):
    name: str
    description: str
    # The category, the tags, and the words of the input schema.
    details: tuple[str, ...]
    examples: tuple[str, ...]
    # The start of its name that it shares with the other tools of its API or server.
    family: str = ""
    # For a read, the names of its result's fields.
    results: tuple[str, ...] = ()
    # For an HTTP operation alone: its verb, the terms of its path, and what its fields let it do.
    intent: Intent = ""
    route: tuple[str, ...] = ()
    deeds: tuple[str, ...] = ()


class Views(NamedTuple):
    """The texts that are embedded for one tool."""

    name: str
    description: str
    phrases: tuple[str, ...]
    examples: tuple[str, ...]

    @property
    def texts(self) -> list[str]:
        return [self.name, self.description, *self.phrases, *self.examples]


def document_of(tool: Tool) -> Document:
    details = [tool.category, *tool.tags]
    for text in _schema_texts(tool.input_schema, 0):
        if len(details) >= MAX_SCHEMA_TEXTS:
            break
        details.append(text[:MAX_FIELD_CHARS])
    operation = operation_of(tool)
    route = (term for term in terms(operation.literal_path)[0] if not term.startswith("~"))
    return Document(
        tool.name,
        tool.description[:MAX_FIELD_CHARS],
        tuple(details),
        tool.examples[:MAX_EXAMPLES],
        family_of(tool),
        operation.results if operation.intent == "read" else (),
        operation.intent if operation.method else "",
        tuple(dict.fromkeys(route)),
        tuple(itertools.islice(_deeds(tool, operation), MAX_DEEDS)),
    )


def _deeds(tool: Tool, operation: Operation) -> Iterator[str]:
    """Its description says "edit an issue", while a task says what to change, or to what."""
    if not operation.method or operation.intent in ("read", "delete"):
        return
    thing = split_identifier(operation.literal_path.rpartition("/")[2])
    for name, field in arguments_of(tool).items():
        if f"{{{name}}}" not in operation.path:
            if operation.intent == "update":
                yield f"change {thing} {split_identifier(name)}"
                yield from (f"{verb} {thing}" for verb in words_for(name) if is_verb(verb))
            choices = field.get("enum") if isinstance(field, dict) else None
            if isinstance(choices, list) and len(choices) <= MAX_PHRASES:
                yield from (f"{split_identifier(it[:100]).lower()} {thing}" for it in choices if isinstance(it, str))


def views_of(document: Document, embedder: Embedder) -> Views:
    """Chinese is put into English for a model that cannot read it: all such text looks alike to that model."""

    def legible(*texts: str) -> tuple[str, ...]:
        return tuple(filter(None, texts if embedder.reads_cjk else map(in_english, texts)))

    name, description = document.name, tidy(document.description)
    parts = legible(*phrases(description)[:MAX_PHRASES], *document.deeds)
    # A family's prefix is common to all its tools, so it belongs with the context and not with the name.
    namespace, *rest = _NAMESPACE.split(name, maxsplit=1)
    if not rest:
        name = name.removeprefix(document.family)
    elif " " in split_identifier(rest[0]):
        name, description = rest[0], f"{split_identifier(namespace)}: {description}"
    name = "".join(legible(split_identifier(name))) or document.name
    return Views(name, "".join(legible(description)) or name, parts, legible(*map(tidy, document.examples)))


def _schema_texts(schema: Any, depth: int) -> Iterator[str]:
    if not isinstance(schema, dict) or depth > 6:
        return
    if isinstance(description := schema.get("description"), str):
        yield description
    if isinstance(choices := schema.get("enum"), list):
        yield from (choice for choice in choices[:30] if isinstance(choice, str))
    for key in ("properties", "$defs"):
        if isinstance(fields := schema.get(key), dict):
            for name, field in fields.items():
                yield name
                yield from _schema_texts(field, depth + 1)
    for key in ("items", "anyOf", "oneOf", "allOf"):
        inner = schema.get(key)
        for part in inner if isinstance(inner, list) else [inner]:
            yield from _schema_texts(part, depth + 1)
