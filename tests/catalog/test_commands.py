import json

import pytest
import typer
from typer.testing import CliRunner

from app.cli.config import check, init
from core.base.errors import SetupError
from core.catalog.lint import missing_parts
from core.catalog.tools import Tool

app = typer.Typer()
app.command()(check)
app.command()(init)


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_what_init_writes_passes_check_and_is_never_overwritten(tmp_path):
    assert run("init", tmp_path).exit_code == 0
    report = json.loads(run("check", tmp_path, "--json").stdout)
    assert report["tools"] >= 12 and report["errors"] == []
    assert not list(tmp_path.rglob("__*"))
    edited = next(tmp_path.glob("*.yaml"))
    edited.write_text("# mine")
    with pytest.raises(SetupError, match="already exist"):
        run("init", tmp_path)
    assert edited.read_text() == "# mine"


def test_check_fails_on_errors_and_with_strict_on_warnings(tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text('tools:\n  - name: a\n    endpoint: "http://h"\n    input_schema: {id: string}\n')
    result = run("check", file)
    assert (result.exit_code, run("check", file, "--strict").exit_code) == (0, 1)
    assert "a.yaml:4: the field 'id' of 'a' has no description" in result.stdout
    file.write_text(file.read_text() + "    methd: GET\n")
    result = run("check", file, "--json")
    assert (result.exit_code, [error["line"] for error in json.loads(result.stdout)["errors"]]) == (1, [5])


@pytest.mark.parametrize(
    ("description", "missing"),
    [
        ("Where a parcel is now. Needs its tracking number. Returns the city and state. For delivery questions.", []),
        ("Refund a paid order. Needs the order id. Returns the refund id. For after-sales requests.", []),
        ("根据订单号查询订单，返回状态和金额，适用于售后咨询。", []),
        ("Find an order by its id and return its state.", ["scenario"]),
        ("查询订单的详细信息", ["input", "result", "scenario"]),
        ("orders", ["purpose", "input", "result", "scenario"]),
    ],
)
def test_lint_names_what_a_description_lacks(description, missing):
    assert missing_parts(Tool(name="t", description=description, input_schema={"properties": {"id": {}}})) == missing
