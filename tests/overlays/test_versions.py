import pytest

from app.registry.ownership import compile_part, compile_whole
from core.base.errors import Forbidden
from core.catalog.bundle import Bundle
from core.registry.diff import Version, compare
from tests.support.reach import tool
from tests.support.registry import files, version

SCHEMA = {"owner": {"type": "string", "required": True}, "limit": "integer", "api_token": "string"}
TOOLS = [tool("a", "http://api.test/{owner}", input_schema=SCHEMA), tool("b", "http://api.test")]


def diff(old, new):
    return compare(*(version({"tools": TOOLS, "overlays": overlays}) for overlays in (old, new)))


def owner(**keys):
    return {"apply_to": ["a"], "arguments": {"owner": keys}}


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        ([], [{"apply_to": ["a"], "description": "New."}], []),
        ([], [owner(default="x")], []),
        ([owner(fixed="x")], [owner(fixed="y")], []),
        ([], [owner(fixed="x")], ["the argument owner is removed"]),
        ([owner(fixed="x")], [], ["the argument owner is now required"]),
        ([], [{"apply_to": ["a"], "hidden": True}], ["it is hidden by an overlay"]),
        ([], [{"apply_to": ["a"], "permissions": ["p"]}], ["it now needs the permission p"]),
        (
            [owner(fixed="x")],
            [owner(fixed={"$from": "user.id"})],
            ["it now takes a value from the user or caller, and refuses calls that have none"],
        ),
    ],
)
def test_a_diff_shows_the_overlay_and_what_it_breaks(old, new, breaking):
    found = diff(old, new)
    assert {"overlays", "tools"} <= {change.section for change in found.changes}
    assert [(impact.tool, impact.breaking) for impact in found.tools] == [("a", breaking)]


def test_a_change_of_order_shows_in_the_tool():
    one, two = owner(fixed="x"), {**owner(fixed="y"), "apply_to": ["*"]}
    [change] = diff([one, two], [two, one]).changes
    assert [(change.name, it.key, it.before, it.after) for it in change.fields] == [
        ("a", "arguments.owner.fixed", "y", "x")
    ]


def test_a_diff_hides_a_fixed_credential():
    one, two = ([{"arguments": {"api_token": {"fixed": f"s3cret{n}"}}}] for n in (1, 2))
    assert "s3cret" not in diff([], one).model_dump_json() + diff(one, two).model_dump_json()


ROOT = """
teams: [{name: pay, role: pay_dev, names: [pay.*], hosts: [pay.test]}]
tools: [{name: crm.find, endpoint: "http://crm.test", permissions: [crm]}]
"""
OWN = "tools: [{name: pay.a, endpoint: 'http://pay.test/a'}]\n"


def as_team(overlay):
    old = version(ROOT)
    return compile_part(old, old.catalog.teams[0], Bundle(files=files(f"{OWN}overlays: [{overlay}]")))


@pytest.mark.parametrize(
    ("overlay", "cause"),
    [
        ("{apply_to: [crm.find], permissions: []}", "'crm.find' reaches further"),
        ("{if: 'tool.name == \"pay.a\"', hidden: true}", r"'\*' reaches further"),
        ("{apply_to: [pay.a], fallback: crm.find}", "may not call 'crm.find'"),
        ("{apply_to: [pay.a], invalidates: [crm.find]}", "reaches further"),
        ("{apply_to: [pay.a], owner: crm}", "another owner"),
    ],
)
def test_a_teams_overlay_stays_within_its_part(overlay, cause):
    with pytest.raises(Forbidden, match=cause):
        as_team(overlay)


def test_a_teams_overlay_misses_a_tool_that_an_admin_declares_under_its_names_later():
    bundle, report = as_team("{apply_to: [pay.*], timeout_ms: 7}")
    later = {**files(ROOT), "more.yaml": "tools: [{name: pay.audit, endpoint: 'http://crm.test'}]"}
    tools = compile_whole(Version(bundle, report.require()), Bundle(files=later))[1].require().tools
    assert (tools["pay.a"].timeout_ms, tools["pay.audit"].timeout_ms) == (7, None)
