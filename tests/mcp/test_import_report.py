"""`import mcp` ends as `import openapi` does, and remembers its options for the same server alone."""

import json

import pytest

from core.catalog.compile import load_catalog
from tests.mcp.helpers import run_import
from tests.mcp.scripted_server import definition
from tests.support.backend import Answer

pytestmark = pytest.mark.slow


def test_options_are_kept_the_policy_quiets_the_report_and_no_other_server_gets_the_credential(
    script, backend, tmp_path, monkeypatch
):
    script.write([definition("look", read=True), definition("burn", annotations={"destructiveHint": True})])
    for path in ("/mcp", "/other"):
        backend.on(path, lambda hit: script.answer(hit.json) or Answer(b"", 202))
    out = tmp_path / "out"

    def gaps(path, *words):
        done = run_import(out, "post", "--url", backend.url + path, "--json", *words)
        assert done.returncode == 0, done.stderr
        return {gap["kind"]: gap for gap in json.loads(done.stdout)["gaps"]}

    first = gaps("/mcp", "--header", "Authorization: Bearer s3cr3t", "--prefix", "mail.", "--permission", "mail")
    assert (list(first), first["unguarded"]["items"]) == (["variables", "unguarded"], ["mail.burn"])
    (out / "mine.yaml").write_text("\n".join(first["unguarded"]["paste"]))
    before = {file: file.read_text() for file in out.iterdir()}
    monkeypatch.setenv("POST_AUTHORIZATION", "Bearer s3cr3t")
    assert gaps("/mcp") == {} and {file: file.read_text() for file in out.iterdir()} == before
    assert {hit.headers["Authorization"] for hit in backend.hits("/mcp")} == {"Bearer s3cr3t"}
    assert "s3cr3t" not in repr(before)

    assert gaps("/other") == {}
    assert {hit.headers.get("Authorization") for hit in backend.hits("/other")} == {None}
    assert load_catalog(out).tools["mail.burn"].permissions == ("mail",)
