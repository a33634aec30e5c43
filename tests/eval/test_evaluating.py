import json
import os
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import manifests
from app.cli.evaluate import evaluate
from app.cli.import_openapi import openapi
from eval.metrics import METRICS, difference_of, mean_of

SHOP = Path(manifests.__file__).parent
PUBLIC = Path(os.environ.get("RETRIEVAL_SETS", Path(__file__).parents[3] / "shared/data/retrieval"))
TOOLS = {"refund": "Refund a paid order.", "weather": "The weather in a city.", "zzz": "Miscellaneous."}
TASKS = [
    ("refund my order", ["refund"]),
    ("will I need an umbrella, or is it sunny", ["weather"]),
    ("<script>refund</script> the order", ["zzz"]),
    ("explain photosynthesis", []),
]


def run(*words, command=evaluate):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, words)))


def scores(*words):
    done = run(*words, "--json")
    assert done.exit_code == 0, done.exception
    return json.loads(done.stdout)


def write_lines(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def folder(tmp_path):
    write_lines(tmp_path / "set/tools.jsonl", [{"name": name, "description": text} for name, text in TOOLS.items()])
    return write_lines(tmp_path / "set/tasks.jsonl", [{"task": t, "expected": names} for t, names in TASKS]).parent


def test_the_metrics_match_values_worked_out_by_hand():
    found = {name: metric(list("xaxxxbxxxc"), "abc") for name, metric in METRICS.items()}
    ideal = 1 + 0.63093 + 0.5
    assert found == pytest.approx(
        {
            "hit@1": 0,
            "recall@5": 1 / 3,
            "recall@8": 2 / 3,
            "ndcg@5": 0.63093 / ideal,
            "ndcg@10": (0.63093 + 0.35621 + 0.28906) / ideal,
            "mrr": 0.5,
        },
        abs=1e-4,
    )
    assert mean_of([1] * 8 + [0] * 2).model_dump() == {"value": 0.8, "low": 0.4902, "high": 0.9433}
    assert difference_of([1, 1, 1, 0], [0, 0, 1, 0]).model_dump() == {"value": 0.5, "low": -0.0658, "high": 1.0658}


def test_the_summary_has_metrics_baselines_and_what_went_wrong(folder):
    summary = scores(folder)
    assert (summary["hit@1"], summary["abstention"]["value"]) == (0.6667, 1)
    assert set(METRICS) <= set(summary)
    assert {name: each["hit@1"]["value"] for name, each in summary["baselines"].items()} == {
        "BM25 only": 0.3333,
        "dense only": 0.6667,
    }
    assert [(pair["expected"], pair["offered"]) for pair in summary["confusions"]] == [("zzz", "refund")]
    assert summary["never_found"] == [{"tool": "zzz", "tasks": 1}]


def test_examples_count_only_when_they_are_named(folder):
    examples = write_lines(folder / "examples.jsonl", [{"task": TASKS[2][0], "expected": ["zzz"]}])
    assert (scores(folder)["recall@8"], scores(folder, "--examples", examples)["recall@8"]) == (0.6667, 1)


def test_a_check_fails_under_the_minimum(folder):
    failed = run(folder, "--check")
    assert "recall@8 is 0.6667, under the minimum of 0.85" in str(failed.exception)
    assert "Most confused" in failed.stdout
    assert run(folder, "--min", 0.6, "--metric", "MRR").exit_code == 0


def test_two_configurations_are_compared_task_by_task(folder, tmp_path):
    other = write_lines(
        tmp_path / "other/tools.jsonl", map(json.loads, (folder / "tools.jsonl").read_text().splitlines())
    )
    (other.parent / "routing.yaml").write_text("routing: {mode: lexical}")
    comparison = scores(folder, "--against", other.parent)["comparison"]
    assert (comparison["better"], comparison["worse"]) == ([TASKS[1][0]], [])
    assert comparison["difference"]["recall@8"]["value"] == 0.3333


def test_a_calibrated_threshold_does_what_calibration_says(folder):
    best = scores(folder, "--calibrate")["calibration"]["best"]
    (folder / "routing.yaml").write_text(f"routing: {{semantic: {{similarity_threshold: {best['threshold']}}}}}")
    summary = scores(folder)
    assert (summary["recall@8"], summary["abstention"]["value"]) == (best["recall"], best["abstention"])
    assert best["abstention"] == 1


def test_the_report_has_plots_and_keeps_tasks_as_text(folder, tmp_path):
    assert run(folder, "--html", tmp_path / "report.html", "--against", folder, "--calibrate").exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), "<script" in page, "&lt;script&gt;refund" in page) == (3, False, True)


def test_a_model_that_cannot_be_loaded_fails_the_evaluation(folder):
    assert "no/such-model cannot be used" in str(run(folder, "--model", "no/such-model").exception)


@pytest.mark.slow
def test_the_example_shop_passes_its_own_tasks():
    assert scores(SHOP, "--check")["tasks"] > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "examples", "least"),
    [("metatool-multi", False, 0.82), ("metatool", True, 0.91), ("livemcp", False, 0.62), ("acebench-zh", False, 0.98)],
)
def test_recall_on_public_sets_holds(name, examples, least):
    if not PUBLIC.is_dir():
        pytest.skip("the public tool-selection sets are absent; RETRIEVAL_SETS names their folder")
    more = ["--examples", PUBLIC / name / "examples.jsonl"] if examples else []
    assert scores(PUBLIC / name, *more)["recall@8"] >= least


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "document", "tasks", "least"),
    [
        ("gitea", "../openapi/gitea.json", "openapi-gitea/test.jsonl", 0.8),
        ("tmdb", "restbench-tmdb/openapi.json", "restbench-tmdb/dev.jsonl", 0.78),
        (None, "metatool", "metatool/dev-zh.jsonl", 0.75),
    ],
)
def test_recall_on_real_apis_and_across_languages_holds(name, document, tasks, least, tmp_path):
    if not (PUBLIC / tasks).is_file():
        pytest.skip("the tool-selection sets are absent; RETRIEVAL_SETS names their folder")
    if name:
        words = (PUBLIC / document, "--name", name, "--base-url", "http://127.0.0.1:1", "--out", tmp_path)
        assert run(*words, command=openapi).exit_code == 0
    assert scores(tmp_path if name else PUBLIC / document, "--tasks", PUBLIC / tasks)["recall@8"] >= least
