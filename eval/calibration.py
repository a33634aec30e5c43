"""Chooses a `similarity_threshold` from labelled tasks."""

from statistics import fmean

from core.base.model import Frozen
from eval.metrics import recall
from eval.results import SHOWN, Outcome, Results

# Without tasks that no tool fits, the share of recall that a threshold may cost.
ALLOWED_LOSS = 0.01


class Trial(Frozen):
    threshold: float
    recall: float
    abstention: float | None
    tools_offered: float


class Calibration(Frozen):
    best: Trial
    rule: str
    trials: list[Trial]


def calibrate(results: Results) -> Calibration:
    trials = [_trial(results, step / 100) for step in range(96)]
    if not results.unfitting:
        best = [trial for trial in trials if trial.recall >= (1 - ALLOWED_LOSS) * trials[0].recall][-1]
        return Calibration(best=best, rule=f"the highest that keeps {1 - ALLOWED_LOSS:.0%} of recall@8", trials=trials)

    def right(trial: Trial) -> float:
        return trial.recall * len(results.fitting) + (trial.abstention or 0) * len(results.unfitting)

    most = max(map(right, trials))
    equals = [trial for trial in trials if right(trial) == most]
    # The middle of equals leaves room on both sides for tasks that are not in the set.
    return Calibration(best=equals[len(equals) // 2], rule="the one that answers the most tasks rightly", trials=trials)


def _trial(results: Results, threshold: float) -> Trial:
    def offered(outcome: Outcome) -> list[str]:
        return [tool.name for tool in outcome.unbarred if tool.relevance >= threshold][:SHOWN]

    answers = [(offered(outcome), outcome.task.expected) for outcome in results.fitting]
    empty = [not offered(outcome) for outcome in results.unfitting]
    return Trial(
        threshold=threshold,
        recall=round(fmean(recall(names, expected, SHOWN) for names, expected in answers), 4),
        abstention=round(fmean(empty), 4) if empty else None,
        tools_offered=round(fmean(len(names) for names, _ in answers), 2),
    )
