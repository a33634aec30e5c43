import asyncio
import json
import os
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from app.cli.config import check
from app.cli.import_openapi import openapi
from core.base.errors import InvalidArguments, ReachError
from core.catalog.compile import load_catalog
from core.catalog.schemas import validate_arguments
from tests.support.wire import response, wire_server

REAL = Path(os.environ.get("OPENAPI_DOCUMENTS", Path(__file__).parents[3] / "shared/data/openapi"))
COUNTS = json.loads((REAL / "counts.json").read_text()) if REAL.is_dir() else {}

app = typer.Typer()
app.command()(check)
app.command()(openapi)


def run(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def posting(schema):
    return {"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


@pytest.fixture
def imported(tmp_path):
    def imported(paths, *options, schemes=None, **schemas):
        root = {"openapi": "3.1.0", "servers": [{"url": "http://127.0.0.1:1"}], "components": {"schemas": schemas}}
        root["components"]["securitySchemes"] = schemes or {}
        (tmp_path / "api.json").write_text(json.dumps({**root, "paths": paths}))
        summary = run("openapi", tmp_path / "api.json", "--name", "api", "--out", tmp_path / "out", *options)
        return summary, load_catalog(tmp_path / "out").tools

    return imported


@pytest.mark.skipif(not COUNTS, reason="no folder of real documents; name one in OPENAPI_DOCUMENTS")
@pytest.mark.parametrize("file", COUNTS or [""])
def test_a_real_document_imports_whole_and_passes_check(file, tmp_path):
    summary = run("openapi", REAL / file, "--name", "api", "--base-url", "http://127.0.0.1:1", "--out", tmp_path)
    report = run("check", tmp_path)
    assert (summary["tools"], report["tools"], report["errors"]) == (COUNTS[file], COUNTS[file], [])


def test_a_recursive_schema_ends_serialises_and_still_validates_at_depth(imported):
    part = {"type": "object", "properties": {"id": {"type": "integer"}, "subparts": {"items": ref("Part")}}}
    _, tools = imported({"/parts": posting(ref("Part"))}, Part=part)
    tool = tools["api_post_parts"]
    assert len(tool.model_dump_json()) < 2000
    with pytest.raises(InvalidArguments, match=r"subparts\[0\].subparts\[0\].id"):
        validate_arguments(tool, {"subparts": [{"subparts": [{"id": "x"}]}]})


def test_schemas_that_loop_or_multiply_stay_small(imported):
    wide = {f"W{n}": {"properties": {key: ref(f"W{n + 1}") for key in "abcd"}} for n in range(2000)}
    loops = {"A": ref("B"), "B": ref("A"), "C": {"allOf": [ref("C")]}, "D": {"anyOf": [ref("D"), {"type": "string"}]}}
    paths = {f"/{name}": posting({"properties": {"v": ref(name)}}) for name in ("W0", "A", "C", "D")}
    summary, tools = imported(paths | {"/top": posting(ref("C"))}, **wide, **loops)
    assert (len(tools), summary["skipped"]) == (5, [])
    for tool in tools.values():
        assert len(tool.model_dump_json()) < 100_000
        validate_arguments(tool, {"v": "x"} if "v" in tool.input_schema["properties"] else {})


async def test_a_document_comes_from_a_url_but_no_reference_is_fetched(tmp_path):
    async with wire_server() as server:
        remote = {"$ref": f"{server.url}/other.json#/X"}
        paths = {"/a": posting({"properties": {"x": remote}}), "/b": {"get": {"parameters": [remote]}, "trace": {}}}
        server.answer = response(body={"openapi": "3.0.0", "servers": [{"url": "/v2"}], "paths": paths})
        summary = await asyncio.to_thread(run, "openapi", f"{server.url}/doc", "--name", "a", "--out", tmp_path)
    assert ([seen.target for seen in server.seen], summary["targets"]) == (["/doc"], {"a": f"{server.url}/v2"})
    assert [it["operation"] for it in summary["skipped"]] == ["GET /b", "TRACE /b"]
    assert "not fetched" in summary["skipped"][0]["reason"] and "not fetched" in summary["notes"][0]


def test_references_reach_files_in_the_documents_folder_only(imported, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/pet.yaml").write_text("properties: {age: {$ref: 'age.yaml'}, x: {$ref: '../../out.yaml'}}")
    (tmp_path / "parts/age.yaml").write_text("type: integer")
    summary, tools = imported({"/pets": posting({"$ref": "parts/pet.yaml"})})
    assert tools["api_post_pets"].input_schema["properties"] == {"age": {"type": "integer"}, "x": {}}
    assert "leaves the document's folder" in summary["notes"][0]


def test_an_import_of_800_tools_says_how_agents_get_them(imported):
    summary, tools = imported({f"/things{n}/{{id}}": {"get": {}} for n in range(800)})
    assert len(tools) == 800 and "api_get_things7_by_id" in tools
    assert "800 tools" in summary["notes"][0] and "search" in summary["notes"][0]


def test_names_depend_on_neither_order_nor_filters(imported):
    paths = {"/a-b": {"get": {"tags": ["One"]}}, "/a_b": {"get": {}, "put": {"operationId": "a:b"}}}
    names = set(imported(paths)[1])
    assert len(names) == 3 and "api_a_b" in names
    assert set(imported(dict(reversed(paths.items())))[1]) == names
    for options, count in ((["--tag", "one"], 1), (["--method", "get"], 2), (["--path", "/a_*"], 2)):
        summary, tools = imported(paths, *options)
        assert set(tools) < names and (len(tools), summary["filtered_out"]) == (count, 3 - count)
    with pytest.raises(ReachError, match="filters match none"):
        imported(paths, "--tag", "none")


def test_a_later_import_keeps_edited_files_unless_forced(imported, tmp_path):
    imported({"/a": {"get": {}}})
    file = tmp_path / "out/api.tools.yaml"
    file.write_text(edited := file.read_text() + "timeout_ms: 5\n")
    with pytest.raises(ReachError, match="would lose edits"):
        imported({"/b": {"get": {}}})
    assert file.read_text() == edited
    assert list(imported({"/b": {"get": {}}}, "--force")[1]) == ["api_get_b"]


def api_key(place, name):
    return {"type": "apiKey", "in": place, "name": name}


def test_a_credential_that_is_typed_out_is_not_written_down(imported, tmp_path):
    headers = ["X-Api-Key: sk-live-1", "X-Pass: sk-live-2", "X-Token: ${MINE}", "X-Region: east"]
    options = [word for header in headers for word in ("--header", header)]
    summary, _ = imported({"/a": {"get": {}}}, *options, schemes={"pass": api_key("header", "x-pass")})
    assert "sk-live" not in json.dumps(summary) + "".join(Path(file).read_text() for file in summary["files"])
    written = load_catalog(tmp_path / "out").targets["api"].headers
    assert list(written.values()) == ["${API_X_API_KEY}", "${API_X_PASS}", "${MINE}", "east"]
    assert "not written down" in summary["variables"]["API_X_API_KEY"]


def test_only_a_parameter_that_the_operations_credentials_fill_is_dropped(imported):
    token, schemes = {"parameters": [{"name": "token", "in": "query"}]}, {"q": api_key("query", "token")}
    paths = {"/verify": {"get": {**token, "security": []}}, "/a": {"get": {**token, "security": [{"q": []}]}}}
    for options, takers in (([], {"api_get_verify"}), (["--auth", "none"], {"api_get_verify", "api_get_a"})):
        _, tools = imported(paths, *options, schemes=schemes)
        assert {name for name, tool in tools.items() if "token" in tool.input_schema["properties"]} == takers


def test_a_key_in_an_impossible_header_costs_only_the_operations_that_need_it(imported):
    needs = {"needs": [{"bad": []}], "open": [], "optional": [{"bad": []}, {}], "either": [{"bad": []}, {"q": []}]}
    paths = {f"/{name}": {"get": {"security": security}} for name, security in needs.items()}
    summary, tools = imported(paths, schemes={"bad": api_key("header", "API Key"), "q": api_key("query", "key")})
    [skipped] = summary["skipped"]
    assert (len(tools), skipped["operation"], "'API Key'" in skipped["reason"]) == (3, "GET /needs", True)


def test_a_wrong_schema_is_made_lenient_and_costs_no_operation(imported):
    odd = {
        "a": {"type": "Int", "minimum": 0, "exclusiveMinimum": True, "required": True},
        "b": {"type": "date", "pattern": "(", "maxLength": -1, "items": [], "enum": []},
        "c": {"type": "integer", "enum": ["x"], "multipleOf": 0, "allOf": []},
    }
    _, tools = imported({"/a": posting({"properties": odd})})
    expected = {"a": {"type": "integer", "exclusiveMinimum": 0}, "b": {}, "c": {"type": "integer"}}
    assert tools["api_post_a"].input_schema["properties"] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [("<html>", "web page"), ("a: 1", "not a Swagger"), ("openapi: 3.0.0\npaths: {/a: {get: {}}}", "--base-url")],
)
def test_what_cannot_be_imported_says_why(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ReachError, match=cause):
        run("openapi", tmp_path / "a.yaml", "--name", "a", "--out", tmp_path / "out")
