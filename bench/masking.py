"""Masking a large reply, beside parsing and writing its JSON: `python -m bench.masking`. It exits non-zero past 10."""

import argparse
import json
import random
import string
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

from core.messages.policy import Mask
from core.policy.masking import mask

MAX_RATIO = 10
RULES = {"name": "张*", "phone": "139****1234", "email": "a***@example.com"}
MASKS = [Mask(field=field, rule=rule) for field, rule in RULES.items()]


def customers(count: int, *, chinese: bool = False) -> list[dict[str, Any]]:
    """About 135 bytes each. No name or number repeats, and each note has its row's name."""
    rng = random.Random(1)

    def word(letters: int) -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=letters))

    def row(number: int) -> dict[str, Any]:
        first, last = word(5), word(6)
        name = "".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(3)) if chinese else f"{first} {last}".title()
        phone, email = f"139{rng.randrange(10**8):08}", f"{first}.{last}@example.com"
        return {"id": number, "name": name, "phone": phone, "email": email, "note": f"Call {name} back"}

    return [row(number) for number in range(count)]


def nested(value: Any, depth: int, wrap: Callable[[Any], Any]) -> Any:
    for _ in range(depth):
        value = wrap(value)
    return value


def replies(rows: int) -> dict[str, Callable[[], Any]]:
    return {
        "rows": lambda: customers(rows),
        "rows in Chinese": lambda: customers(rows, chinese=True),
        "rows, and text with escapes": lambda: [*customers(rows), "C:\\ 100% +1"],
        "all rows 90 deep": lambda: nested(customers(rows), 90, lambda it: {"in": it}),
        "each row 90 objects deep": lambda: [nested(row, 90, lambda it: {"in": it}) for row in customers(rows // 7)],
        "each row 90 lists deep": lambda: [nested(row, 90, lambda it: [it]) for row in customers(rows * 3 // 7)],
    }


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(reply: Any, rounds: int, memory: bool) -> dict[str, float]:
    text = json.dumps(reply, ensure_ascii=False)
    taken = [
        (seconds(lambda: json.dumps(json.loads(text))), seconds(lambda: mask(reply, MASKS))) for _ in range(rounds)
    ]
    plain, masking = map(min, zip(*taken, strict=True))
    figures = {"mb": len(text.encode()) / 1e6, "json_s": plain, "mask_s": masking, "ratio": masking / plain}
    if memory:
        tracemalloc.start()
        mask(reply, MASKS)
        figures["peak_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    return {name: round(figure, 2) for name, figure in figures.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=76_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action="store_true", help="also trace the peak of memory, which is slow")
    options = parser.parse_args()
    held = True
    for name, make in replies(options.rows).items():
        figures = measure(make(), options.rounds, options.memory)
        held &= figures["ratio"] <= MAX_RATIO
        print(json.dumps({"reply": name, **figures}), flush=True)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
