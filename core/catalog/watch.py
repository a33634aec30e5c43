"""Keeps a live catalog in step with its files."""

import asyncio
import time
from pathlib import Path

import structlog

from core.catalog.bundle import Bundle, Sources, read_bundle
from core.catalog.compile import Report, compile_bundle
from core.catalog.folders import files_below
from core.catalog.lint import guard_warnings
from core.catalog.live import LiveCatalog
from core.catalog.problems import MAX_LISTED, grouped

log = structlog.get_logger()

# Logged of each kind of warning. `check --all` lists the rest.
EXAMPLES = 3
POLL_S = 0.25
SETTLE_S = 0.1
MAX_SETTLE_ROUNDS = 8
# Looking at the files may take this share of one core.
MAX_POLL_LOAD = 0.1


async def load(live: LiveCatalog, sources: Sources) -> None:
    """The first load. Raises `InvalidConfiguration`."""
    bundle = await asyncio.to_thread(read_bundle, sources)
    report = await asyncio.to_thread(compile_bundle, bundle)
    catalog = report.require()
    await asyncio.to_thread(_log_loaded, report)
    await live.publish(bundle, catalog)


async def watch(live: LiveCatalog, sources: Sources) -> None:
    """Runs until it is cancelled.

    It polls: file events are lost on network and container mounts, and when a link or a whole folder is swapped.
    """
    seen: object = None
    async with asyncio.TaskGroup() as publishing:
        while True:
            state, cost_s = await asyncio.to_thread(_look, sources)
            if state != seen:
                seen = await _settled(sources, state)
                try:
                    bundle = await asyncio.to_thread(read_bundle, sources)
                    if report := await _compile_if_new(live, bundle):
                        publishing.create_task(live.publish(bundle, report.require()))
                except Exception:
                    log.exception("configuration not loaded; the last good one stays")
            await asyncio.sleep(max(POLL_S, cost_s / MAX_POLL_LOAD))


async def _settled(sources: Sources, state: object) -> object:
    """Wait for a save in progress: a file that is half written may be valid, and lack its policies."""
    for _ in range(MAX_SETTLE_ROUNDS):
        await asyncio.sleep(SETTLE_S)
        before, (state, _cost) = state, await asyncio.to_thread(_look, sources)
        if state == before:
            break
    return state


async def _compile_if_new(live: LiveCatalog, bundle: Bundle) -> Report | None:
    if not bundle.problems and await asyncio.to_thread(lambda: bundle.version == live.bundle.version):
        live.problems = ()
        return None
    report = await asyncio.to_thread(compile_bundle, bundle)
    if report.catalog is None:
        live.problems = report.errors
        for error in report.errors[:MAX_LISTED]:
            log.error(
                "edit refused; the last good catalog stays", file=error.file, line=error.line, cause=error.message
            )
        return None
    await asyncio.to_thread(_log_loaded, report)
    return report


def _log_loaded(report: Report) -> None:
    for group in grouped([*report.warnings, *guard_warnings(report)])[:MAX_LISTED]:
        count = len(group.problems)
        for it in group.problems[:EXAMPLES]:
            log.warning("configuration warning", file=it.file, line=it.line, cause=it.message, of_its_kind=count)
    catalog = report.require()
    log.info("catalog loaded", version=catalog.version, tools=len(catalog.tools))


def _look(sources: Sources) -> tuple[object, float]:
    """Something that differs whenever the files do, and the processor time that it took to find."""
    started = time.thread_time()
    state: object
    try:
        statuses = [(path, status) for _, path, status in sources.files()]
        if (adapters := sources.adapters_folder) and adapters.is_dir():
            statuses += [(path, Path(path).stat()) for path in files_below(adapters, (".py",))]
        state = [(name, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for name, it in statuses]
    except OSError as error:
        state = str(error)
    return state, time.thread_time() - started
