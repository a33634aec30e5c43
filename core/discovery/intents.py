"""Whether a task, or a tool, is about reading, creating, changing or deleting."""

import re
from typing import Literal

from core.discovery.text import split_identifier, stem

# `act` is any other write. An empty one is not known.
Intent = Literal["read", "create", "update", "delete", "act", ""]

_VERBS: dict[Intent, str] = {
    "read": """get, list, show, find, search, fetch, retrieve, read, view, see, look, lookup, check, count, query,
        download, display, describe, browse, compare, inspect, export, grab, tell me, give me, pull up""",
    "create": """create, add, new, insert, register, upload, post, submit, generate, invite, attach, write, set up,
        spin up, open a, open an, start a, start an, make a, make an, file a, file an, raise a, raise an, leave a,
        report a""",
    "update": """update, edit, change, modify, rename, set, patch, replace, overwrite, fix, correct, adjust, close,
        reopen, assign, reassign, move, mark, make, turn, switch, enable, disable, archive, extend, increase, raise,
        lower, reduce, postpone, reschedule, suspend, reset""",
    "delete": """delete, remove, erase, drop, clear, wipe, purge, destroy, discard, revoke, cancel, strip, get rid,
        clean up, kick, unassign, unsubscribe, unfollow, detach""",
}
_INTENTS = {" ".join(verb.split()): intent for intent, verbs in _VERBS.items() for verb in verbs.split(",")}
_STEMS = frozenset(map(stem, _INTENTS))
_IDIOMS = (verb for verb, intent in _INTENTS.items() if " " in verb and intent != "read")
_IDIOM = re.compile(rf"\b(?:{'|'.join(_IDIOMS)})\b", re.IGNORECASE | re.ASCII)
_PREAMBLE = re.compile(
    r"(?:\W*+(?:please|hi|hey|also|then|and|now|just|first|next|finally|help me|let's|(?:can|could|would|will) you"
    r"|(?:how (?:do|can)|can|could) (?:i|we)|(?:i|we)(?: would|'d)? (?:want|need|like|have) to"
    r"|\w{4,}ly(?<!pply))\b){0,4}\W*"
)
_QUESTION = re.compile(r"(?:what|which|who|whose|when|where|why|how|is|are|was|were|do|does|did|has|have|any\w*)\b")
_CHINESE_QUESTION = re.compile("哪|什么|多少|谁|是否|有没有|怎么样")
_METHODS: dict[str, Intent] = {"GET": "read", "HEAD": "read", "PATCH": "update", "PUT": "update", "DELETE": "delete"}


def is_verb(word: str) -> bool:
    return stem(word) in _STEMS


def with_plain_verbs(text: str) -> str:
    """To "file a bug" has nothing to do with files."""
    return _IDIOM.sub(lambda idiom: _INTENTS[idiom[0].lower()], text)


def intent_of_task(task: str, in_english: str) -> Intent:
    """English says it first. Chinese may say it anywhere."""
    text = in_english.lower()
    if task != in_english:
        named = [_INTENTS[word] for word in text.split() if word in _INTENTS]
        return "read" if _CHINESE_QUESTION.search(task) else named[0] if named else ""
    if preamble := _PREAMBLE.match(text):
        text = text[preamble.end() :]
    if _QUESTION.match(text):
        return "read"
    words = re.findall(r"\w+", text[:80])
    return _INTENTS.get(" ".join(words[:2])) or _INTENTS.get("".join(words[:1]), "")


def intent_of_tool(name: str, description: str, method: str) -> Intent:
    """By its HTTP method. POST is used for anything, and PUT also to add, so there the tool's own verb decides."""
    words = [*description.lower().split()[:1], *split_identifier(name).lower().split()]
    verbs = (_INTENTS.get(word) or _INTENTS.get(word.removesuffix("s")) for word in words if word != method.lower())
    named = next(filter(None, verbs), None)
    if method == "POST":
        return named or "act"
    if method == "PUT":
        return named if named in ("create", "update") else "act"
    return _METHODS.get(method) or named or ""
