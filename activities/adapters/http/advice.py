"""What a caller can do about an HTTP status. Whether the request took effect is decided elsewhere."""

import re
import time

from activities.adapters.http.reply import MAX_RETRY_AFTER_MS, Answer
from agent_reach import AdapterFault, Next

TRY_LATER = (408, 425, 429)

# These are about the gateway's account, the tool's definition or the server, which neither time nor an argument mends.
_FOR_A_PERSON = (401, 402, 405, 406, 407, 411, 415, 417, 421, 424, 426, 431, 501, 505, 506, 507, 508, 510, 511)
_FOR_GOOD = (410, 451)
_SECONDS = re.compile(r"[0-9]{1,10}(\.[0-9]+)?")
# Some APIs give the seconds until their limit is reset, and others the time of it.
_LEAST_TIMESTAMP = 1_000_000_000


def advised(kind: type[AdapterFault], answer: Answer, message: str) -> AdapterFault:
    status, wait_ms = answer.status, answer.retry_after_ms()
    spent = status in (403, 429) and _rate_limit(answer, "remaining") == "0"
    if spent and wait_ms is None:
        wait_ms = _until_reset_ms(answer)
    move = _move(status, told_to_wait=spent or wait_ms is not None)
    return kind(
        message,
        detail=answer.detail(),
        transient=status in TRY_LATER or status >= 500,
        retry_after_ms=wait_ms if move == Next.WAIT else None,
        next=move,
        credential_refused=status == 401,
        http_status=status,
    )


def _move(status: int, *, told_to_wait: bool) -> Next:
    if status < 400 or status in _FOR_A_PERSON:
        return Next.ASK_HUMAN
    if status in _FOR_GOOD:
        return Next.GIVE_UP
    if told_to_wait or status in (423, 429):
        return Next.WAIT
    if status == 403:
        return Next.ASK_HUMAN
    return Next.RETRY if status in TRY_LATER or status >= 500 else Next.FIX_ARGUMENTS


def _rate_limit(answer: Answer, part: str) -> str:
    names = (f"{prefix}-{part}" for prefix in ("x-ratelimit", "x-rate-limit", "ratelimit"))
    return next((answer.headers[name].strip() for name in names if name in answer.headers), "")


def _until_reset_ms(answer: Answer) -> int | None:
    if not _SECONDS.fullmatch(reset := _rate_limit(answer, "reset")):
        return None
    seconds = float(reset) - (time.time() if float(reset) >= _LEAST_TIMESTAMP else 0)
    return round(min(max(seconds * 1000, 0), MAX_RETRY_AFTER_MS))
