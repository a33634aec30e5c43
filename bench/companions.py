"""What companions add to recall@8: `python -m bench.companions DIR [TASKS]`, with the arguments of `agent-reach eval`.

Pairs are learnt from one half of the tasks, as if an agent had called just the tools that each needs, and are tried on
the other half. Both halves take their turn, in each of 20 random splits.
"""

import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from core.discovery.accompanying import Company
from core.discovery.companions import Use, pairs_in
from core.discovery.ranking import Ranked
from eval.catalogs import read_catalog, tasks_beside
from eval.metrics import difference_of, recall
from eval.results import Outcome
from eval.runner import evaluate
from eval.tasks import read_tasks

SPLITS = 20


def company_from(outcomes: list[Outcome]) -> Company:
    uses = (Use(it.task.place, tool, it.task.place) for it in outcomes for tool in it.task.expected)
    pairs = defaultdict(list)
    for (tool, companion), (_, share) in pairs_in(uses).items():
        pairs[tool].append((companion, share))
    return Company(pairs, lambda _: True)


def recall_with(company: Company, outcome: Outcome) -> float:
    scores = {tool.name: tool.score for tool in outcome.unbarred}
    ranked, _ = company.added_to([Ranked(name, 0, scores.get(name, 0)) for name in outcome.offered])
    return recall([tool.name for tool in ranked], outcome.task.expected, 8)


def report(outcomes: list[Outcome]) -> str:
    recalls = defaultdict(list)
    for seed in range(SPLITS):
        shuffled = random.Random(seed).sample(outcomes, len(outcomes))
        for taught, tried in ((shuffled[::2], shuffled[1::2]), (shuffled[1::2], shuffled[::2])):
            company = company_from(taught)
            for outcome in tried:
                recalls[outcome.task.place].append(recall_with(company, outcome))
    before = [recall(it.offered, it.task.expected, 8) for it in outcomes]
    after = [statistics.fmean(recalls[it.task.place]) for it in outcomes]
    gain = difference_of(after, before)
    means = f"{statistics.fmean(before):.3f} alone, {statistics.fmean(after):.3f} with companions"
    return f"{len(outcomes)} tasks, recall@8 {means}: {gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"


def main(folder: Path, tasks: Path | None = None) -> None:
    catalog = read_catalog(folder)
    results = evaluate(catalog, read_tasks(tasks or tasks_beside(folder, catalog)), baselines=False)
    print(report([outcome for outcome in results.outcomes if outcome.task.expected]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
