"""Runs the conformance suite by hand: `python -m tests.mcp.conformance [2025|2026] [SCENARIO…]`."""

import argparse
import asyncio
import sys
import tempfile
from contextlib import ExitStack
from fnmatch import fnmatch
from functools import partial

from tests.mcp.conformance import harness
from tests.support.reach import Reach


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mcp.conformance", description=__doc__)
    parser.add_argument("words", nargs="*", help="2025 or 2026, and scenarios, such as ping or 'resources-*'")
    parser.add_argument("--alone", action="store_true", help="test the fixture server without a gateway")
    parser.add_argument("--log", action="store_true", help="print the end of the gateway's log")
    options = parser.parse_args()
    revisions = [it for it in harness.REVISIONS if {it, it[:4]} & {*options.words}] or harness.REVISIONS
    patterns = [word for word in options.words if not word[0].isdigit()]
    chosen = {
        revision: [name for name in harness.scenarios(revision) if any(fnmatch(name, it) for it in patterns or "*")]
        for revision in revisions
    }
    if not any(chosen.values()):
        parser.error("no such scenario")

    failed = False
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(harness.fixture_server(folder))
        run = partial(harness.failures, server.url)
        if not options.alone:
            reach = stack.enter_context(Reach(folder, {"tools": []}))
            documents = harness.import_fixtures(server, folder)
            run = partial(harness.failures_through, reach)
        for revision, names in chosen.items():
            if names and not options.alone:
                harness.put_behind(reach, documents, revision)
            found = {}
            for only in names if patterns else [None]:
                found |= asyncio.run(run(revision, only))
            print(harness.described(found, 2000 if patterns else 300))
            print(f"{revision}: {len(names) - len(found)} of {len(names)} passed", flush=True)
            failed |= bool(found)
        if options.log and not options.alone:
            print(reach.log.read_text()[-20_000:])
    return failed


if __name__ == "__main__":
    sys.exit(main())
