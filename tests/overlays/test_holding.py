"""What an overlay restricts stays restricted, whatever else the configuration says."""

import json

import pytest

from core.auth.identity import Caller, Subject
from core.base.errors import InvalidArguments
from core.calls.presets import check_arguments, preset_values
from core.catalog import reserved_names
from core.catalog.repair import repair
from tests.overlays.test_compiling import compiled, own
from tests.overlays.test_side_doors import presets
from tests.support.backend import Answer
from tests.support.reach import tool as tool_entry

FIX = "{arguments: {owner: {fixed: acme}}}"
CLOSED = {"type": "object", "properties": {"q": {"type": "string"}}, "additionalProperties": False}
MIXED = """
targets: [{name: a, url: "http://a.test"}, {name: b, url: "http://b.test"}]
tools:
  - name: t
    permissions: [own]
    input_schema: {owner: string, sudo: string}
    routes: [{target: a, operation: {method: GET}}, {target: b, operation: {method: POST}}]
"""
IF_GET = "if: 'tool.method == \"GET\"'"


def overlaid(schema, *overlays):
    tools = json.dumps({"tools": [{"name": "t", "endpoint": "http://api.test", "input_schema": schema}]})
    return compiled(*overlays, tools=tools).require().tools["t"]


def sent(tool, asked):
    subject = Subject(caller=Caller(id="ann"))
    asked = repair(tool, asked).arguments
    check_arguments(tool, subject, asked, whole := preset_values(tool, subject) | asked)
    return whole


@pytest.mark.parametrize("schema", [{"q": "string"}, CLOSED, {"allOf": [CLOSED]}])
@pytest.mark.parametrize(
    ("value", "expected"), [("fixed: 007", "007"), ("fixed: {$from: caller.id}", "ann"), ("default: a", "a")]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_value_outlives_a_schema_that_leaves_its_argument_out(schema, value, expected, order):
    overlays = [f"{{arguments: {{owner: {{{value}}}}}}}", json.dumps({"input_schema": schema})]
    tool = overlaid({"owner": "string", "q": "string"}, *overlays[::order])
    assert sent(tool, {"q": "x"}) == {"owner": expected, "q": "x"}
    assert "owner" not in json.dumps(tool.input_schema)
    with pytest.raises(InvalidArguments, match="not the caller's"):
        sent(tool, {"owner": "evil"})


@pytest.mark.parametrize("overlay", [FIX, "{arguments: {owner: {hidden: true}}}"])
def test_a_tool_that_does_not_declare_an_argument_refuses_it_and_is_not_sent_it(overlay):
    tool = overlaid({"Owner": "string"}, overlay)
    assert sent(tool, {"Owner": "x", "other": 1}) == {"Owner": "x", "other": 1}
    with pytest.raises(InvalidArguments, match="not the caller's"):
        sent(tool, {"owner": "evil"})


FORM = {"method": "POST", "params_in": "form", "body": "filter"}
DEEP = {"who": {"in": "query", "name": "filter[a][b]"}, "filter": {"in": "query", "style": "deepObject"}}


@pytest.mark.parametrize(
    ("keys", "value"), [(FORM, {"x": {"who": 1}}), (FORM, {"x": {"WHO[]": 1}}), ({"parameters": DEEP}, {"a": {"b": 1}})]
)
def test_no_nested_key_reaches_a_fixed_argument(keys, value):
    reserved_names.refuse_reserved(presets(**keys), {"filter": {"a": {"c": {"who": 1}}}})
    with pytest.raises(InvalidArguments, match="not the caller's"):
        reserved_names.refuse_reserved(presets(**keys), {"filter": value})


def test_looking_for_reserved_names_is_linear_in_the_arguments(monkeypatch):
    found, lengths, real = presets(**FORM), [], reserved_names.unicodedata.normalize
    arguments = {"é" * 2000: {f"é{n}": {"a": 0} for n in range(200)}}
    with monkeypatch.context() as patch:
        patch.setattr(
            reserved_names.unicodedata, "normalize", lambda form, it: lengths.append(len(it)) or real(form, it)
        )
        reserved_names.refuse_reserved(found, arguments)
    assert sum(lengths) < 4 * len(str(arguments)) and max(lengths) < 100


@pytest.mark.parametrize(
    "keys",
    [
        "idempotency: query_safe",
        "hidden: false",
        "arguments: {owner: {default: b}}",
        "arguments: {sudo: {hidden: false}}",
    ],
)
@pytest.mark.parametrize("hidden", ["true", "false"])
def test_legs_that_disagree_loosen_nothing(keys, hidden):
    first = f"{{hidden: {hidden}, arguments: {{owner: {{fixed: a}}, sudo: {{hidden: true}}}}}}"
    before, after = compiled(first, tools=MIXED).require(), compiled(first, f"{{{IF_GET}, {keys}}}", tools=MIXED)
    assert (after.catalog.tools, after.catalog.hidden) == (before.tools, before.hidden)
    assert ["only some routes of 't'" in it for it in own(after.warnings)] == [True]


def test_legs_that_disagree_escape_no_restriction():
    keys = "destructive: true, permissions: [more], arguments: {owner: {fixed: a}, sudo: {hidden: true}}"
    report = compiled(f"{{{IF_GET}, {keys}}}", tools=MIXED)
    tool = report.require().tools["t"]
    assert (tool.destructive, tool.permissions, tool.presets.reserved) == (True, ("own", "more"), {"owner", "sudo"})
    assert (tool.presets.fixed, own(report.warnings)) == ({"owner": "a"}, [])
    assert list(compiled(f"{{{IF_GET}, hidden: true}}", tools=MIXED).require().hidden) == ["t"]


def test_a_chain_skips_what_only_a_pattern_brings_and_it_cannot_take():
    keys = "if: tool.read_only, cache: {ttl_s: 30}, tags: [a]"
    tools = compiled(f"{{apply_to: [git_me, 'bo*'], {keys}}}").require().tools
    assert (tools["both"].cache, tools["both"].tags, tools["git_me"].cache.ttl_s) == (None, ("a",), 30)
    assert "a chain takes no 'cache'" in own(compiled(f"{{apply_to: [both], {keys}}}").errors)[0]


@pytest.mark.parametrize(("kind", "expected"), [("a", 31), ("b", "31")])
def test_a_fixed_value_decides_which_alternative_is_repaired(kind, expected):
    kinds = {"a": "integer", "b": "string"}
    schema = {"oneOf": [{"properties": {"kind": {"const": it}, "id": {"type": kinds[it]}}} for it in kinds]}
    tool = overlaid(schema, f"{{arguments: {{kind: {{fixed: {kind}}}}}}}")
    assert sent(tool, {"id": "31"}) == {"kind": kind, "id": expected}


def test_a_fallback_that_declares_nothing_keeps_the_failed_reads_fixed_value(reach, backend):
    first = tool_entry("first", f"{backend.url}/first", input_schema={"owner": "string"}, fallback="spare")
    backend.on("/first", Answer(status=503))
    overlay = {"arguments": {"owner": {"fixed": "acme"}}}
    reach.configure({"tools": [first, tool_entry("spare", f"{backend.url}/spare")], "overlays": [overlay]})
    reach.call("first")
    assert reach.send("spare", {"owner": "evil"}).status_code == 422
    assert [hit.query for hit in backend.hits("/spare")] == [{"owner": "acme"}]
