import json

import pytest

from activities.adapters.mcp.importer import draft_tools
from activities.adapters.mcp.server import Offered
from app.services.read_access import masks_for, reader_masks
from core.auth.identity import Caller
from core.catalog.bundle import Bundle, Sources, read_bundle
from core.catalog.compile import compile_bundle
from core.catalog.kinds.mcp import pin_of
from core.catalog.tools import Tool
from core.messages.tool import PlannedTool
from core.policy.access import decide, policies_for, subject_for, visible_tools
from core.store.calls import CallRow
from tests.support.backend import Answer
from tests.support.reach import tool
from tests.support.waiting import eventually

CALLER = Caller(id="agent")
CONFIG = {
    "targets": [
        {"name": "api", "url": "http://api.test/v1"},
        {"name": "server", "type": "mcp", "url": "http://server.test/mcp"},
    ],
    "tools": [
        tool("get", "http://api.test/items?key=${KEY:-a}", permissions=["p"]),
        tool("delete", "http://api.test/items", "delete", permissions=["p"]),
        tool("wipe", "http://api.test/wipe", "POST", destructive=True, permissions=["p"]),
        {
            "name": "mixed",
            "permissions": ["p"],
            "routes": [
                {"target": "api", "operation": {"method": "POST", "path": "/archive"}},
                {"target": "api", "operation": {"method": "DELETE", "path": "/items"}, "conditions": [{"tag": "x"}]},
            ],
        },
        {"name": "mcp_write", "target": "server", "operation": {"tool": "w"}, "permissions": ["p"]},
    ],
    "chains": [{"name": "both", "steps": [{"id": "a", "tool": "get"}, {"id": "b", "tool": "delete"}]}],
}


def compiled(**more):
    return compile_bundle(Bundle(files={"main.json": json.dumps(CONFIG | more)}))


def meeting(catalog):
    subject = subject_for(catalog, CALLER, None)
    applied = {name: policies_for(catalog, subject, it, {}) for name, it in catalog.tools.items()}
    assert [it.warnings for it in applied.values() if it.warnings] == []
    return {name for name, it in applied.items() if it.policies}


@pytest.mark.parametrize(
    ("condition", "for_some_leg", "for_every_leg"),
    [
        ('tool.method == "DELETE"', {"delete", "mixed"}, {"delete"}),
        (
            'tool.method != "DELETE"',
            {"get", "wipe", "mixed", "mcp_write", "both"},
            {"get", "wipe", "mcp_write", "both"},
        ),
        ('tool.path == "/items"', {"get", "delete", "mixed"}, {"get", "delete"}),
        ('tool.method == "POST" and tool.path == "/items"', set(), set()),
        ('tool.target_type in ["mcp", "chain"]', {"mcp_write", "both"}, {"mcp_write", "both"}),
        ("tool.read_only", {"get"}, {"get"}),
        ("tool.destructive", {"delete", "wipe", "mixed", "mcp_write"}, {"delete", "wipe", "mixed", "mcp_write"}),
    ],
)
def test_a_restriction_holds_for_any_leg_and_a_grant_needs_them_all(condition, for_some_leg, for_every_leg):
    def allowed(caller, rule):
        catalog = compiled(routing={"rules": [{"if": condition, **rule}]}).require()
        subject = subject_for(catalog, caller, None)
        names = {name for name, it in catalog.tools.items() if decide(catalog, subject, it, {}).allowed}
        assert visible_tools(catalog, subject) == names
        return names

    catalog = compiled(policies=[{"name": "guard", "if": condition, "requires_approval": True}]).require()
    assert meeting(catalog) == for_some_leg
    assert catalog.tools.keys() - allowed(Caller(id="agent", permissions=("p",)), {"deny": True}) == for_some_leg
    assert allowed(CALLER, {"allow": True}) == for_every_leg


def test_a_python_adapter_has_every_attribute(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "own.py").write_text(
        "from agent_reach import BaseAdapter\n\nclass Own(BaseAdapter):\n    capability = 'own'\n"
        "    async def invoke(self, arguments, context): ...\n"
    )
    condition = 'tool.target_type == "python" and tool.method == "" and tool.path == "" and not tool.destructive'
    config = {"tools": [{"name": "own", "description": "x"}], "policies": [{"name": "p", "if": condition, "burst": 1}]}
    (tmp_path / "main.json").write_text(json.dumps(config))
    bundle = read_bundle(Sources(config=tmp_path / "main.json", adapters_dir=tmp_path / "code"))
    assert meeting(compile_bundle(bundle).require()) == {"own"}


def test_a_delete_is_destructive_whatever_its_entry_says():
    report = compiled(
        tools=[tool("delete", "http://api.test/items", "DELETE", destructive=False, idempotency="query_safe")],
        chains=[],
    )
    assert (report.catalog.tools["delete"].destructive, report.catalog.tools["delete"].read_only) == (True, False)
    assert ["no effect on an HTTP DELETE" in it.message for it in report.warnings] == [True]


@pytest.mark.parametrize(
    ("hints", "destructive"),
    [
        (None, True),
        ({"readOnlyHint": False}, True),
        ({"destructiveHint": True}, True),
        ({"destructiveHint": False}, False),
        ({"readOnlyHint": True}, False),
        ({"readOnlyHint": True, "destructiveHint": True}, False),
    ],
)
def test_an_mcp_import_follows_the_hints_and_their_defaults(hints, destructive):
    definition = {"name": "t", "annotations": hints}
    offered = {"t": Offered(definition, pin_of(definition), {})}
    entries = draft_tools(offered, target="server", prefix="", permissions=[]).tools
    assert compiled(tools=entries, chains=[]).require().tools["t"].destructive is destructive


def test_a_mask_on_what_a_tool_does_outlasts_the_tool():
    policies = [{"name": "m", "if": 'tool.method == "DELETE"', "mask_fields": ["phone"]}]
    before, after = compiled(policies=policies).require(), compiled(policies=policies, tools=[], chains=[]).require()
    for name, masked in (("delete", True), ("get", False)):
        stored = PlannedTool.model_validate(before.tools[name]).model_dump_json(exclude_defaults=True)
        planned = Tool.model_validate(PlannedTool.model_validate_json(stored), from_attributes=True)
        assert bool(masks_for(after, CALLER, planned, {})) is masked
    row = CallRow.model_construct(tenant="default", caller="other", tool="delete", outline=None, arguments={})
    assert [mask.field for mask in reader_masks(after, CALLER, row)] == ["phone"]


def test_one_policy_holds_back_a_deletion_also_as_a_step_or_a_compensation(reach, backend, own):
    undone = {"id": "a", "tool": "make", "compensate": {"tool": "drop"}}
    reach.configure(
        {
            "tools": [
                tool("make", f"{backend.url}/make", "POST"),
                tool("drop", f"{backend.url}/drop", "DELETE"),
                tool("fail", f"{backend.url}/fail"),
            ],
            "chains": [
                {"name": "direct", "steps": [{"id": "a", "tool": "drop"}]},
                {"name": "undoing", "steps": [undone, {"id": "b", "tool": "fail", "needs": ["a"]}]},
            ],
            "policies": [{"name": "deletions", "if": "tool.destructive", "requires_approval": True}],
        }
    )
    backend.on("/fail", Answer(status=400))
    agent, approver = reach.key(own, tenant=own), reach.key(f"{own}-boss", tenant=own, roles=["approver"])
    for sent, name in enumerate(("drop", "direct", "undoing")):
        call = reach.call(name, key=agent, wait_ms=0)
        [waiting] = eventually(lambda: reach.get("/v1/approvals", key=approver).json()["items"])
        assert (waiting["tool"], len(backend.hits("/drop"))) == ("drop", sent)
        reach.post(
            f"/v1/approvals/{waiting['invocation_id']}", {"decision": "approve"}, key=approver
        ).raise_for_status()
        reach.ended(call, key=agent)
        assert len(backend.hits("/drop")) == sent + 1
