"""Results and refusals as text that a model can act on."""

import json
from typing import Any

from agent_reach.results import ErrorInfo, Next, Result, Status

ADVICE: dict[str, str] = {
    Next.RETRY: "You may try again.",
    Next.FIX_ARGUMENTS: "Correct the arguments and call again.",
    Next.WAIT: "Wait before you call again.",
    Next.ASK_HUMAN: "Ask a person before you go on.",
    Next.GIVE_UP: "Do not call again; tell the user.",
}
CHECK_AGAIN = "To check on it, call this tool with exactly the same arguments; that will not run it twice."
UNFINISHED: dict[str, str] = {
    Status.PENDING_APPROVAL: f"Not done yet: it waits for a person's approval. Tell the user. {CHECK_AGAIN}",
    Status.INPUT_REQUIRED: f"Not done yet: it waits for the user's answer. Tell the user. {CHECK_AGAIN}",
    Status.RUNNING: f"Not done yet: it is still running. {CHECK_AGAIN}",
    Status.OUTCOME_UNKNOWN: "It may or may not have taken effect. Do not repeat it; a person must check.",
}


def describe_result(result: Result, *, name_files: bool = True) -> str:
    """Plain data when there is nothing more to say; otherwise what the model must know comes first."""
    lines = []
    if not result.ok:
        lines.append(f"Call {result.invocation_id} has the status {result.status}. {UNFINISHED.get(result.status, '')}")
    if result.input:
        lines.append(f"The system asks the user: {_text(result.input)}")
    if result.progress:
        lines.append(f"Progress: {_text(result.progress)}")
    if result.error:
        lines.append(describe_error(result.error, advise=result.status not in UNFINISHED))
    if result.data_freshness == "stale":
        age = "" if result.data_age_ms is None else f" ({result.data_age_ms // 1000} seconds old)"
        lines.append(f"This data is stale{age}, because the live system did not answer. Say so if you use it.")
    if result.replayed and result.ok:
        lines.append("This is the result of the earlier, identical call. It did not run again.")
    if result.truncated:
        lines.append("The result was cut. Ask for less if you need what is missing.")
    lines.extend(f"Warning: {warning}" for warning in result.warnings)
    if result.next_page is not None:
        lines.append(f"There is a next page. For it, call the same tool with: {_text(result.next_page)}")
    if result.headers:
        lines.append(f"Headers: {_text(result.headers)}")
    if (result.model_extra or {}).get("dry_run"):
        lines.append(f"This was a dry run, which sent no write. It would send: {_text(result.writes)}")
    elif result.writes:
        lines.append(f"Its writes: {_text(result.writes)}")
    if result.printed:
        lines.append(f"It printed:\n{result.printed}")
    if name_files and (named := describe_files(result)):
        lines.append(named)
    if result.data is not None:
        stored = [file.file for file in result.stored_files]
        lines.append(_text(_without_bytes(result.data, stored) if stored else result.data))
    return "\n".join(line.strip() for line in lines) or "Done."


def describe_files(result: Result) -> str:
    """The handles of those files that its data does not name."""
    files = result.stored_files
    data = _text(result.data) if files else ""
    named = ", ".join(f"{file.filename} as {_text(file.handle)}" for file in files if file.file not in data)
    return named and f"To send a file on, give it to a tool that takes one: {named}"


def describe_error(error: ErrorInfo, *, advise: bool = True) -> str:
    parts = [f"Error {error.code}: {error.message}"]
    if error.detail is not None:
        parts.append(f"The system said: {_text(error.detail)}")
    link = (error.model_extra or {}).get("connect_url")
    if link and link not in error.message:
        parts.append(f"The link to connect the account: {link}")
    if advise and link:
        parts.append("Show the user the link, and do not open it yourself. Go on when they say that it is connected.")
    elif advise and error.next in ADVICE:
        parts.append(ADVICE[error.next])
    if advise and error.retry_after_ms:
        parts.append(f"It may work in {-(-error.retry_after_ms // 1000)} seconds.")
    return "\n".join(parts)


def _without_bytes(value: Any, stored: list[str]) -> Any:
    """At any depth, since a chain's data holds that of its steps."""
    if isinstance(value, list):
        return [_without_bytes(item, stored) for item in value]
    if not isinstance(value, dict):
        return value
    is_file = value.get("file") in stored
    return {name: _without_bytes(item, stored) for name, item in value.items() if not (is_file and name == "base64")}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
