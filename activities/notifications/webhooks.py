"""One attempt to deliver a notification."""

import asyncio
import functools
import time
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

import httpx
import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.adapters.http.reply import Answer
from activities.notifications.formats import Post, post_for, refusal_in
from core.base.chinese import in_chinese
from core.base.variables import MissingVariable, Variables
from core.catalog.live import LiveCatalog
from core.messages.delivery import Delivery

log = structlog.get_logger()
TIMEOUT_S = 10
MAX_ANSWER_BYTES = 65_536
LONGEST_PAUSE_MS = 3_600_000

_tls = functools.cache(httpx.create_ssl_context)


class _Undelivered(Exception):
    """Its text is logged and kept in history, so it holds no address, secret or word of the receiver's."""

    def __init__(self, cause: str, retry_after_ms: int | None = None) -> None:
        super().__init__(cause)
        self.retry_after_ms = retry_after_ms


@dataclass(frozen=True)
class Webhooks:
    live: LiveCatalog
    public_url: str | None

    @activity.defn(name="deliver")
    async def deliver(self, delivery: Delivery) -> None:
        """Every failure is retried: the webhook is looked up anew each time, so a corrected one gets what it missed."""
        try:
            return await self._deliver(delivery)
        except _Undelivered as failure:
            cause, pause_ms = str(failure), failure.retry_after_ms
        except MissingVariable as missing:
            cause, pause_ms = str(missing), None
        except Exception as error:
            # Only the type: the text may hold the address.
            cause, pause_ms = type(error).__name__, None
        info = activity.info()
        last = info.retry_policy is not None and info.attempt == info.retry_policy.maximum_attempts
        facts = {"hook": delivery.hook, "event_id": delivery.event.id, "attempt": info.attempt, "cause": cause}
        if last:
            log.error("a notification was given up", **facts)
        else:
            log.warning("a notification failed and will be retried", **facts)
        raise ApplicationError(
            cause,
            next_retry_delay=timedelta(milliseconds=min(pause_ms, LONGEST_PAUSE_MS)) if pause_ms else None,
            category=ApplicationErrorCategory.BENIGN,
        )

    async def _deliver(self, delivery: Delivery) -> None:
        hook = next((hook for hook in self.live.current.notifications if hook.name == delivery.hook), None)
        if hook is None:
            raise _Undelivered("the webhook is not in this worker's configuration")
        variables, path = Variables(), delivery.event.link
        link = self.public_url.rstrip("/") + quote(path, "/?=&#%") if self.public_url and path else None
        secret = variables.text(hook.secret) if hook.secret else None
        if hook.language == "zh":
            event = delivery.event.model_copy(update={"text": in_chinese(delivery.event.text)})
            delivery = delivery.model_copy(update={"event": event})
        post = post_for(hook.format, delivery, link=link, secret=secret, now=time.time())
        async with asyncio.timeout(TIMEOUT_S):
            answer = await _send(httpx.URL(variables.text(hook.url)), post)
        if not 200 <= answer.status < 300:
            raise _Undelivered(f"HTTP {answer.status}", answer.retry_after_ms())
        if refusal := refusal_in(hook.format, answer.content):
            raise _Undelivered(refusal)


async def _send(url: httpx.URL, post: Post) -> Answer:
    headers = {"Content-Type": "application/json", "User-Agent": "agent-reach", "Accept-Encoding": "identity"}
    url = url.copy_merge_params(post.query) if post.query else url
    # A client each time, so that no receiver's cookie reaches another.
    async with (
        httpx.AsyncClient(verify=await asyncio.to_thread(_tls), timeout=None, headers=headers) as client,
        client.stream("POST", url, content=post.body, headers=post.headers) as response,
    ):
        content = b""
        async for chunk in response.aiter_raw():
            content += chunk
            if len(content) > MAX_ANSWER_BYTES:
                break
        return Answer(response.status_code, dict(response.headers), content)
