"""`examples generate`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import counted, one_line
from core.base.errors import InvalidRequest, SetupError

OPENAI_URL = "https://api.openai.com/v1"
# A model on a CPU takes minutes.
TIMEOUT_S = 300


def generate(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A configuration.", exists=True, file_okay=False)],
    model: Annotated[str, typer.Option(help="The chat model to ask.")],
    base_url: Annotated[
        str, typer.Option(envvar="OPENAI_BASE_URL", help="An OpenAI-compatible API, up to and including /v1.")
    ] = OPENAI_URL,
    key_variable: Annotated[
        str, typer.Option(metavar="NAME", help="The environment variable that holds its key.")
    ] = "OPENAI_API_KEY",
    tool: Annotated[list[str] | None, typer.Option(help="Only these tools; * matches any text. Repeatable.")] = None,
    count: Annotated[int, typer.Option(min=1, max=20, help="Examples for each tool, in each language.")] = 5,
    language: Annotated[
        list[str] | None, typer.Option(help="Such as Chinese. Repeatable. By default, that of the description.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The overlay.", show_default="DIR/examples.generated.yaml")
    ] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="Ask no more once so many tokens are spent.")] = None,
    reply_tokens: Annotated[int, typer.Option(min=16, help="The most tokens in one reply, with its thinking.")] = 2000,
    parallel: Annotated[int, typer.Option(min=1, max=32, help="Requests at once.")] = 4,
) -> None:
    """Have a model write example tasks for the tools that have none. Run it again to go on where it stopped."""
    import httpx

    from core.base.proxies import DIRECT
    from core.catalog.compile import load_catalog
    from core.drafting.chat import Chat
    from core.drafting.overlay_file import NAME, OverlayFile
    from core.drafting.run import Drafting
    from core.policy.patterns import matcher

    key = os.environ.get(key_variable, "").strip()
    # It does not repeat the option's value, which may be the key itself.
    if not key and key_variable != "OPENAI_API_KEY":
        raise SetupError("The variable that --key-variable names is not set.")
    if not key and base_url == OPENAI_URL:
        raise SetupError("Set OPENAI_API_KEY, or name another endpoint with --base-url.")
    catalog, file, chosen = load_catalog(path), OverlayFile(out or path / NAME), matcher(tuple(tool or ["*"]))
    if not any(map(chosen, catalog.tools)):
        raise InvalidRequest(f"{path} has no tool{' that --tool matches' * bool(tool)}.")
    if not (wanted := [it for it in file.lacking(catalog) if chosen(it.name)]):
        return typer.echo("Every tool has its examples. Nothing was asked: 0 tokens.")
    numbers = iter(range(1, len(wanted) + 1))

    def tell(text: str) -> None:
        typer.echo(one_line(text), err=True)

    def done(name: str, how: str) -> None:
        tell(f"[{next(numbers)}/{len(wanted)}, {chat.cost.total:,} tokens] {name}: {how}")

    http = httpx.AsyncClient(timeout=httpx.Timeout(TIMEOUT_S, connect=10), mounts=DIRECT)
    chat = Chat(http, base_url, model, key, reply_tokens, tell)
    drafting = Drafting(chat, file, count, language or (), budget, done)

    async def run() -> None:
        async with http:
            await drafting.run(wanted, (task for it in catalog.tools.values() for task in it.examples), parallel)

    try:
        asyncio.run(run())
    finally:
        cost, left = chat.cost, len(wanted) - drafting.tools
        guessed = f" The endpoint gave no count for {counted(cost.estimated, 'request')}, so this is an estimate."
        written = f"{counted(drafting.examples, 'example')} for {counted(drafting.tools, 'tool')}"
        spent = f"{cost.total:,} tokens ({cost.prompt:,} in, {cost.completion:,} out)"
        typer.echo(f"Wrote {written} to {file.path}.\nCost: {spent}.{guessed if cost.estimated else ''}")
        typer.echo(f"Run it again for the other {counted(left, 'tool')}." if left else "Please review them.")
    if left:
        raise typer.Exit(1)
    return None
