"""The examples in the pages on access, policies and results."""

import re
from pathlib import Path

import pytest

from core.catalog.compile import load_catalog
from core.messages.policy import Mask
from core.policy.conditions import check_condition
from core.policy.masking import mask

PAGES = {
    name: (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text("utf-8")
    for name in ("access", "policies", "results")
}
TOOL = "{name: %s, description: A tool., endpoint: 'http://127.0.0.1:9001', method: GET}"
NAMED = "tools: [" + ", ".join(TOOL % name for name in ("order_search", "refund_create", "sms_send")) + "]"


def table(page, header):
    rows = PAGES[page].partition(f"| {header} |")[2].partition("\n\n")[0].splitlines()[2:]
    assert rows
    return [re.findall("`([^`]+)`", row) for row in rows]


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", "".join(PAGES.values()), re.DOTALL))
def test_each_configuration_compiles(tmp_path, example):
    if example.startswith(("fields_preserved", "compress")):
        example = f"tools: [{TOOL % f'a, {example.strip()}'}]"
    (tmp_path / "example.yaml").write_text(example, "utf-8")
    (tmp_path / "tools.yaml").write_text(NAMED)
    assert "order_search" in load_catalog(tmp_path).tools


def test_each_condition_can_be_read():
    for row in table("access", "To say"):
        for condition in row:
            check_condition(condition)


def test_each_mask_rule_shows_what_the_table_says():
    for rule, value, shown in table("results", "`mask_rule`")[1:]:
        assert mask({"x": value}, [Mask(field="x", rule=rule)]) == {"x": shown}
