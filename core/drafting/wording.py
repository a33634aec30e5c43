"""What a model is asked about a tool, and the tasks in whatever it answers."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from core.catalog.tools import Tool
from core.drafting.chat import Reply

MAX_DESCRIPTION_CHARS, MAX_ARGUMENTS, MAX_CHOICES = 600, 15, 6
MAX_REPLY_CHARS, MAX_TASK_CHARS = 50_000, 200

# Small models follow a worked case better than a rule. It is of a field that few catalogs have.
_SHOWN_TOOL = "Tool: garden_bed_water\nDoes: Starts irrigation of a bed.\nTakes: bed_id, minutes"
_SHOWN_TASKS = (
    "water the tomatoes for ten minutes",
    "the roses look dry, can you give them a drink?",
    "turn on the sprinkler in bed 4",
)

_THOUGHT = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)
_MARK = re.compile(r"(?:[-*•+]\s+|\(?\d{1,2}(?:[.):]\s+|[.、）](?=\D)))")
_LABEL = re.compile(r"(?i)(?:task|request|example|user|query|question|任务|请求|示例) ?\d{0,2}[*_]*[:：][*_]*\s*")
_ABOUT_THE_ANSWER = re.compile(
    r"(?i)(?:sure|certainly|of course|okay)[,!.]|here (?:are|is)\b|here's|i hope|hope th|let me know if|these |"
    r"(?:note|tool|does|takes):|i(?:'m| am) sorry|i can(?:not|'t) (?:help|assist)|as an ai|"
    r"以下是|好的[，！]|希望[这以对]|抱歉"
)
_QUOTES = {'"': '"', "'": "'", "“": "”", "「": "」", "`": "`", "*": "*"}
_ESCAPED = re.compile(r'"(?:[^"\\\n]|\\.)*"')


def messages_for(tool: Tool, count: int, languages: Sequence[str]) -> list[dict[str, str]]:
    spoken = f" Write {count} in each of these languages: {', '.join(languages)}." if languages else ""
    rule = (
        f"You are told of a tool. Write {count} different short requests that a person might type to an assistant, "
        "and that this tool would serve. Use everyday words and concrete details, not the tool's own wording. "
        f"Write one on each line, and nothing else.{spoken or ' Use the language of its description.'}"
    )
    fields = tool.input_schema.get("properties", {})
    takes = ", ".join(_argument(name, fields[name]) for name in list(fields)[:MAX_ARGUMENTS])
    described = " ".join(tool.description[:MAX_DESCRIPTION_CHARS].split())
    return [
        {"role": "system", "content": rule},
        {"role": "user", "content": _SHOWN_TOOL},
        {"role": "assistant", "content": "\n".join(f"- {task}" for task in _SHOWN_TASKS)},
        {"role": "user", "content": f"Tool: {tool.name}\nDoes: {described}\nTakes: {takes or 'nothing'}"},
    ]


def _argument(name: str, schema: Any) -> str:
    choices = schema.get("enum") if isinstance(schema, dict) else None
    return f"{name} ({'/'.join(str(it)[:30] for it in choices[:MAX_CHOICES])})" if choices else name


def gist(task: str) -> str:
    """The same for tasks that differ only in case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", task.casefold())


def tasks_in(reply: Reply, tool: Tool) -> list[str]:
    """Without those that add nothing to what is searched already."""
    text = _THOUGHT.sub("", reply.text[:MAX_REPLY_CHARS])
    seen = {gist(it) for it in (tool.name, tool.description, *_SHOWN_TASKS)}
    tasks = []
    for task in map(_bare, _from_json(text) or _from_lines(text, reply.cut)):
        is_phrase = " " in task or not task.isascii()
        if is_phrase and len(task) <= MAX_TASK_CHARS and len(gist(task)) > 2 and gist(task) not in seen:
            seen.add(gist(task))
            tasks.append(task)
    return tasks


def _from_json(text: str) -> list[str]:
    if not (start := re.search(r'(?m)(?:^|[:：`]|json)[ \t]*([\[{]\s*["{\[])', text)):
        return []
    text = text[start.start(1) :]
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder().raw_decode(text)
        # Not if it is the first of several lines of JSON.
        if not text[end:].lstrip().startswith(("{", "[")):
            return list(_texts(value))
    # Cut short, or nearly JSON.
    found = []
    for quoted in _ESCAPED.finditer(text):
        with suppress(ValueError):
            found += [] if text[quoted.end() : quoted.end() + 1] == ":" else [json.loads(quoted[0])]
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict) and (named := [it for key, it in value.items() if _LABEL.fullmatch(f"{key}:")]):
        yield from _texts(named)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _from_lines(text: str, cut: bool) -> list[str]:
    lines = [line.strip() for line in text.split("\n")[: -1 if cut else None]]
    lines = [line for line in lines if not line.startswith(("```", "#")) and not line.rstrip("*").endswith((":", "："))]
    marked = [line[mark.end() :] for line in lines if (mark := _MARK.match(line))]
    return marked or [line for line in lines if not _ABOUT_THE_ANSWER.match(line)]


def _bare(task: str) -> str:
    task = "".join(letter for letter in " ".join(task[: 2 * MAX_TASK_CHARS].split()) if letter.isprintable())
    if label := _LABEL.match(unstarred := task.lstrip("*")):
        task = unstarred[label.end() :]
    task = task.rstrip(",")
    while task[1:] and _QUOTES.get(task[0]) == task[-1]:
        task = task[1:-1]
    return task.strip()
