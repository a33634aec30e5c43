import re
from pathlib import Path

from core.catalog.bundle import Bundle
from core.catalog.compile import compile_bundle

IMPORTED = """
tools:
  - {name: tracker_list, endpoint: "http://h/{owner}", input_schema: {owner: string, limit: integer, sudo: string}}
  - {name: tracker_editIssue, endpoint: "http://h", method: PATCH, input_schema: {owner: string, assignee: string}}
  - {name: tracker_adminCron, endpoint: "http://h/cron"}
"""


def test_the_examples_do_what_the_page_says():
    page = (Path(__file__).parents[2] / "docs" / "overlays.md").read_text(encoding="utf-8")
    first, *others = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    files = {"own.yaml": first, "imported.yaml": IMPORTED, "others.yaml": "---\n".join(others)}
    report = compile_bundle(Bundle(files=files))
    catalog = report.require()
    assert (report.warnings, list(catalog.hidden)) == ((), ["tracker_adminCron"])
    assert [it.place for it in catalog.overlaid["tracker_editIssue"]] == re.findall(r"own\.yaml:\d+", page)
    assert [name for name, tool in catalog.tools.items() if tool.cache] == ["tracker_list"]
