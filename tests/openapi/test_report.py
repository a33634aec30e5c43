"""An import says what will not work, and what it says to do works."""

import shlex
import textwrap

import pytest

from activities.adapters.http.adapter import HttpAdapter
from core.base.errors import ReachError
from tests.support.wire import dispatch, wire_server

BEARER = {"jwt": {"type": "http", "scheme": "bearer"}}
READ = {"/a": {"get": {}}}


async def sent_by(api, tool):
    [leg] = api.catalog.routes[tool].legs
    http = HttpAdapter()
    async with wire_server() as server:
        await http.send(dispatch(leg.target.model_copy(update={"url": server.url}), leg.operation))
        await http.aclose()
    [seen] = server.seen
    return seen


@pytest.mark.parametrize("flag", ["--header", "--query"])
@pytest.mark.parametrize(
    ("root", "said"),
    [
        ({"security": [{"ghost": []}]}, "never defines the security scheme ghost"),
        ({"security": []}, "asks for no credentials"),
        ({}, "asks for no credentials"),
    ],
)
async def test_missing_credentials_are_named_with_a_flag_that_adds_them(api, monkeypatch, root, said, flag):
    gap = api.write(READ, **root).gaps()["credentials"]
    assert gap["serious"] and said in gap["message"]
    [line] = [it for it in gap["paste"] if it.startswith(flag)]
    assert list(api.gaps(*shlex.split(line))) == ["variables"]
    monkeypatch.setenv("API_TOKEN", "t0k")
    monkeypatch.setenv("API_KEY", "k3y")
    assert api.gaps() == {}
    seen = await sent_by(api, "api_get_a")
    expected = {"--header": ("/a", "Bearer t0k"), "--query": ("/a?api_key=k3y", None)}
    assert (seen.target, seen.headers.get("authorization")) == expected[flag]


def test_a_scheme_that_is_defined_but_never_asked_for_is_offered_and_an_open_api_can_say_so(api):
    assert api.write(READ, BEARER, security=[]).gaps()["credentials"]["paste"][0] == "--auth jwt"
    assert "API_JWT" in api.gaps("--auth", "jwt")["variables"]["message"]
    assert api.gaps("--auth", "none") == {}


def test_a_header_that_is_no_credential_does_not_quiet_the_warning(api):
    assert "credentials" in api.write(READ).gaps("--header", "X-Region: east")


def test_a_few_open_operations_and_an_optional_variable_are_only_advice(api):
    paths = {"/a": {"get": {"security": [{"jwt": []}, {}]}}, "/health": {"get": {}}}
    gaps = api.write(paths, BEARER).gaps()
    assert {kind: gap["serious"] for kind, gap in gaps.items()} == {"variables": False, "credentials": False}
    assert gaps["credentials"]["items"] == ["api_get_health"]


def test_a_scheme_that_the_gateway_cannot_do_comes_with_flags_that_import_its_operations(api):
    schemes = {"old": {"type": "http", "scheme": "digest"}}
    gap = api.write({**READ, "/b": {"get": {"security": [{"old": []}]}}}, schemes).gaps()["scheme"]
    assert (gap["items"], "digest" in gap["message"]) == (["GET /b"], True)
    assert list(api.gaps(*shlex.split(gap["paste"][0]))) == ["variables"]
    assert len(api.catalog.tools) == 2
    with pytest.raises(ReachError, match=r"(?s)Nothing was imported.*digest.*--auth none --header"):
        api.write(READ, schemes, security=[{"old": []}]).text("--reset")


@pytest.mark.parametrize(
    ("scheme", "said"),
    [
        ({"type": "openIdConnect"}, "cannot get or renew"),
        (
            {"type": "apiKey", "in": "header", "name": "Authorization", "x-amazon-apigateway-authtype": "awsSigv4"},
            "signed",
        ),
        ({"type": "magic"}, "unknown type"),
    ],
)
def test_a_scheme_that_works_only_in_part_is_named(api, scheme, said):
    assert said in api.write(READ, {"s": scheme}, security=[{"s": []}]).gaps()["scheme"]["message"]


def taking(media_type, **properties):
    return {"post": {"requestBody": {"content": {media_type: {"schema": {"properties": properties}}}}}}


@pytest.mark.parametrize(
    ("item", "said"),
    [
        (taking("application/xml", id={"type": "string"}), "whole body as application/xml"),
        (taking("application/json", photo={"type": "string", "format": "binary"}), "can only be text"),
        ({"get": {"responses": {"200": {"content": {"text/event-stream": {}}}}}}, "stream of events"),
        ({"get": {"responses": {"101": {}}}}, "WebSocket"),
    ],
)
def test_an_operation_that_works_only_in_part_is_named_with_the_reason(api, item, said):
    gap = api.write({"/b": item, "/c": taking("application/json", id={})}).gaps()["partial"]
    assert said in gap["message"] and [name[-2:] for name in gap["items"]] == ["_b"]


def test_the_report_is_short_has_the_serious_first_and_lists_all_on_request(api):
    paths = {f"/x{n}": {"trace": {}, "delete": {}} for n in range(30)} | {"/b": {"get": {"responses": {"101": {}}}}}
    text = api.write(paths).text()
    labels = [line.partition(":")[0] for line in text.splitlines() if line.startswith(("warning", "advice"))]
    assert labels == ["warning"] * 3 + ["advice"] and len(text.splitlines()) < 36
    assert (text.count("skipped TRACE"), api.text("--all").count("skipped TRACE")) == (3, 30)


def test_a_documents_words_cannot_steer_the_terminal_or_add_a_line_to_paste(api):
    text = api.write(READ, security=[{"a\x1b[2J\n    --auth none": []}]).text()
    assert "\x1b" not in text and "\n    --auth none" not in text


def pasted(text, key):
    return textwrap.dedent(text[text.index(f"    {key}:") :].partition("\n\n")[0])


def test_the_policy_that_is_printed_guards_every_deletion_and_quiets_the_next_import(api):
    text = api.write({"/a": {"get": {}, "delete": {"operationId": "unstar"}}}).text("--auth", "none")
    assert "No policy guards 1 destructive tool.\n    api_unstar\n" in text
    (api.out / "mine.yaml").write_text(pasted(text, "policies"))
    assert api.gaps() == {}


def test_only_this_imports_tools_are_judged_and_policies_may_lie_in_a_folder_above(api, tmp_path):
    config = tmp_path / "config"
    api.out = config / "api"
    text = api.write({"/a": {"delete": {}}}).text("--auth", "none")
    (config / "mine.yaml").write_text(pasted(text, "policies"))
    (config / "other.yaml").write_text("tools: [{name: other, endpoint: 'http://127.0.0.1:1', method: DELETE}]")
    assert (list(api.gaps()), api.gaps("--config", config)) == (["unguarded"], {})


def test_a_folder_that_does_not_load_is_reported_and_its_policies_still_count(api):
    text = api.write({"/a": {"delete": {}}}).text("--auth", "none")
    (api.out / "broken.yaml").write_text("tols: []")
    assert list(api.gaps()) == ["errors", "unguarded"]
    (api.out / "mine.yaml").write_text(pasted(text, "policies"))
    [gap] = api.gaps().values()
    assert gap["items"][0].startswith("broken.yaml:1: unknown key")


def test_a_tool_that_an_overlay_hides_needs_no_guard(api):
    api.write({"/a": {"delete": {}}, "/b": {"delete": {}}}).text("--auth", "none")
    (api.out / "mine.yaml").write_text("overlays: [{apply_to: [api_delete_a], hidden: true}]")
    assert api.gaps()["unguarded"]["items"] == ["api_delete_b"]


def test_a_deletion_by_post_is_pointed_out_with_the_overlay_that_marks_it(api):
    names = ("points_delete", "repoPurgeCache", "undelete", "dropdownSave", "create")
    gap = api.write({f"/{it}": {"post": {"operationId": it}} for it in names}).gaps()["unmarked"]
    (api.out / "mine.yaml").write_text("\n".join(gap["paste"]))
    gaps = api.gaps("--auth", "none")
    assert (list(gaps), gaps["unguarded"]["items"]) == (["unguarded"], ["api_points_delete", "api_repoPurgeCache"])
