"""The figures of one run: as a table, as ratios against the goals, and as a chart."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from statistics import median, quantiles

OURS, LARGE = "Agent-Reach, 40 tools", "Agent-Reach, 4000 tools"
ON_DEMAND = "Agent-Reach on demand, 40 tools"


@dataclass
class Figures:
    alone_s: list[float] = field(default_factory=list)
    together_calls: int = 0
    together_s: float = 0
    cpu_s: float = 0

    @property
    def p50(self) -> float:
        return 1000 * median(self.alone_s)

    @property
    def p95(self) -> float:
        return 1000 * quantiles(self.alone_s, n=20)[-1]

    @property
    def rate(self) -> float:
        return self.together_calls / self.together_s


Measured = dict[tuple[str, str], Figures]

# What is compared, with what, by which figure, and the bound on the ratio.
GOALS = (
    ((OURS, "read"), ("ContextForge", "read"), "p50", 0.33),
    ((OURS, "read"), ("bare workflow", "read"), "p50", 1.5),
    ((OURS, "write"), ("ContextForge", "write"), "p50", 0.5),
    ((OURS, "write"), ("bare workflow", "write"), "p50", 1.3),
    ((OURS, "read"), ("ContextForge", "read"), "rate", 3.5),
    ((ON_DEMAND, "read"), ("FastMCP", "read"), "p50", 1.6),
    ((ON_DEMAND, "write"), ("FastMCP", "write"), "p50", 2.4),
    ((ON_DEMAND, "write"), ("DBOS", "write"), "p50", 1),
    ((ON_DEMAND, "read"), ("ContextForge", "read"), "rate", 14),
    ((OURS, "cache hit"), ("FastMCP", "read"), "p50", 1),
    ((LARGE, "read"), (OURS, "read"), "p50", 1.1),
)


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def tables(measured: Measured, memory_mb: dict[str, float]) -> Iterator[str]:
    yield "| Product | Call | p50, ms | p95, ms | Calls/s, 32 at once | CPU-ms a call | Memory, MB |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for (product, kind), it in measured.items():
        cpu_ms = 1000 * it.cpu_s / it.together_calls
        figures = (f"{it.p50:.1f}", f"{it.p95:.1f}", f"{it.rate:.0f}", f"{cpu_ms:.1f}", f"{memory_mb[product]:.0f}")
        yield _row(product, kind, *figures)
    yield "\n| Ours | Against | Figure | Ratio | Goal | Met |\n|---|---|---|--:|--:|---|"
    for ours, theirs, figure, bound in GOALS:
        if ours in measured and theirs in measured:
            ratio = getattr(measured[ours], figure) / getattr(measured[theirs], figure)
            met, sign = (ratio >= bound, "≥") if figure == "rate" else (ratio <= bound, "≤")
            name = "calls/s" if figure == "rate" else figure
            yield _row(", ".join(ours), theirs[0], name, f"{ratio:.2f}", f"{sign} {bound}", "yes" if met else "no")


def chart(measured: Measured) -> str:
    rows = [
        (kind, product, it.p50) for (product, kind), it in measured.items() if product not in (LARGE, "bare target")
    ]
    rows.sort(key=lambda row: (["read", "write", "cache hit"].index(row[0]), row[2]))
    scale, parts, y = 350 / max(p50 for _, _, p50 in rows), [], 34
    for index, (kind, product, p50) in enumerate(rows):
        if index == 0 or rows[index - 1][0] != kind:
            y += 10
            parts.append(f'<text x="16" y="{y + 14}" font-weight="600">{escape(kind)}</text>')
        colour = "#6d28d9" if product in (OURS, ON_DEMAND) else "#94a3b8"
        parts.append(
            f'<text x="226" y="{y + 14}" text-anchor="end">{escape(product.partition(",")[0])}</text>'
            f'<rect x="234" y="{y + 2}" width="{p50 * scale:.0f}" height="16" fill="{colour}"/>'
            f'<text x="{240 + p50 * scale:.0f}" y="{y + 14}">{p50:.1f}</text>'
        )
        y += 22
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 14}" '
        'font-family="sans-serif" font-size="13">'
        '<rect width="100%" height="100%" fill="#fff"/>'
        '<text x="16" y="24" font-size="15" font-weight="600">Median milliseconds a call, one at a time</text>\n'
        + "\n".join(parts)
        + "</svg>\n"
    )
