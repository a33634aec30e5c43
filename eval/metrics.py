"""Measures of one ranked list against the tools that its task needs, and their means with 95% intervals."""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from functools import partial

from core.base.model import Frozen

Z = 1.96
Metric = Callable[[Sequence[str], Collection[str]], float]


def hit(offered: Sequence[str], expected: Collection[str]) -> float:
    return float(bool(offered) and offered[0] in expected)


def recall(offered: Sequence[str], expected: Collection[str], k: int) -> float:
    return sum(name in expected for name in offered[:k]) / len(expected)


def ndcg(offered: Sequence[str], expected: Collection[str], k: int) -> float:
    gains = [1 / math.log2(place + 2) for place in range(k)]
    return sum(g for g, name in zip(gains, offered, strict=False) if name in expected) / sum(gains[: len(expected)])


def reciprocal_rank(offered: Sequence[str], expected: Collection[str]) -> float:
    return next((1 / place for place, name in enumerate(offered, 1) if name in expected), 0.0)


METRICS: dict[str, Metric] = {
    "hit@1": hit,
    "recall@5": partial(recall, k=5),
    "recall@8": partial(recall, k=8),
    "ndcg@5": partial(ndcg, k=5),
    "ndcg@10": partial(ndcg, k=10),
    "mrr": reciprocal_rank,
}


class Estimate(Frozen):
    value: float
    low: float
    high: float


def mean_of(values: Sequence[float]) -> Estimate:
    """Wilson's interval: honest for few tasks and near 1, and a little wide for values between 0 and 1."""
    mean, count = statistics.fmean(values), len(values)
    shrink = 1 + Z**2 / count
    centre = (mean + Z**2 / (2 * count)) / shrink
    reach = Z * math.sqrt(max(0, mean * (1 - mean)) / count + Z**2 / (4 * count**2)) / shrink
    return Estimate(value=round(mean, 4), low=round(max(0, centre - reach), 4), high=round(min(1, centre + reach), 4))


def difference_of(after: Sequence[float], before: Sequence[float]) -> Estimate:
    """Task by task, which tells a small change from noise far better than two intervals do."""
    changes = [new - old for new, old in zip(after, before, strict=True)]
    mean = statistics.fmean(changes)
    reach = Z * statistics.stdev(changes) / math.sqrt(len(changes)) if len(changes) > 1 else 1
    return Estimate(value=round(mean, 4), low=round(mean - reach, 4), high=round(mean + reach, 4))
