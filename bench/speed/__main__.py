import argparse
import asyncio
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from bench.speed import __doc__ as summary
from bench.speed import products, strain
from bench.speed.load import AT_ONCE
from bench.speed.products import Product
from bench.speed.report import Figures, Measured, chart, tables

OVERLOADS = 3


async def settle(product: Product) -> None:
    """Wait for the work that follows an answer, so that it is charged to this product and slows no other."""
    for _ in range(100):
        before = product.cpu_s()
        await asyncio.sleep(0.2)
        if product.cpu_s() - before < 0.03:
            return


async def compare(running: list[Product], rounds: int) -> Measured:
    """Every path in turn, again and again, so that a slow spell of the machine falls on all alike."""
    measured = {(path.product, path.kind): Figures() for product in running for path in product.paths}
    for number in range(rounds + 1):
        print(f"Round {number} of {rounds}" if number else "Warming up", file=sys.stderr)
        for product in running:
            for path in product.paths:
                figures = measured[path.product, path.kind] if number else Figures()
                figures.alone_s += (await path.run(calls=65))[5:]
                await settle(product)
                cpu_s, started = product.cpu_s(), time.monotonic()
                figures.together_calls += len(await path.run(at_once=AT_ONCE, calls=5000, seconds=4 if number else 1))
                figures.together_s += time.monotonic() - started
                await settle(product)
                figures.cpu_s += product.cpu_s() - cpu_s
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=summary)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--overload-s", type=int, default=45, help="0 leaves it out")
    parser.add_argument("--soak-minutes", type=int, default=10, help="0 leaves it out")
    parser.add_argument("--skip", nargs="*", default=[], choices=["contextforge", "dbos", "fastmcp", "large"])
    parser.add_argument("--workflows", choices=["always", "on_demand"], default="always", help="with 4,000 tools")
    parser.add_argument("--python312", default="python3.12", help="ContextForge needs Python 3.12")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as kept:
        folder = Path(temporary)
        target = kept.enter_context(products.target(folder / "target"))
        port = target.paths[0].port
        with contextlib.ExitStack() as compared:
            sizes = [40] if "large" in options.skip else [40, 4000]
            gateways = [
                (kept if size == sizes[-1] else compared).enter_context(
                    products.agent_reach(folder / str(size), port, size, options.workflows if size > 40 else "always")
                )
                for size in sizes
            ]
            running = [product for product, _ in gateways]
            running.append(compared.enter_context(products.agent_reach(folder / "demand", port, 40, "on_demand"))[0])
            if "dbos" not in options.skip:
                running.append(compared.enter_context(products.dbos(folder / "dbos", port)))
            if "contextforge" not in options.skip:
                running.append(compared.enter_context(products.contextforge(folder / "forge", port, options.python312)))
            if "fastmcp" not in options.skip:
                running.append(compared.enter_context(products.fastmcp(folder / "fastmcp", port)))
            running += [compared.enter_context(products.bare_workflow(folder / "bare", port)), target]
            measured = uvloop.run(compare(running, options.rounds))
            print(*tables(measured, {product.name: product.memory_mb() for product in running}), sep="\n", flush=True)
        if options.chart:
            options.chart.write_text(chart(measured))
        product, reach = gateways[-1]
        if options.soak_minutes:
            print("\nSoak:", json.dumps(uvloop.run(strain.soak(product, reach, options.soak_minutes))), flush=True)
        for _ in range(OVERLOADS if options.overload_s else 0):
            figures = uvloop.run(strain.overload(reach, port, options.overload_s))
            print("\nOverload:", json.dumps({**figures, "memory_mb": round(product.memory_mb())}), flush=True)


main()
