import asyncio

import pytest

from activities.adapters.http.adapter import HttpAdapter
from core.catalog.compile import load_catalog
from core.catalog.schemas import validate_arguments
from core.catalog.writer import write_manifests
from core.openapi.document import load_document
from core.openapi.importer import ImportOptions, import_document
from tests.support.gitea import gitea  # noqa: F401
from tests.support.wire import dispatch

pytestmark = pytest.mark.slow


async def test_a_real_gitea_is_imported_whole_and_takes_json_and_uploads(gitea, tmp_path, monkeypatch):  # noqa: F811
    document = await asyncio.to_thread(load_document, f"{gitea.url}/swagger.v1.json")
    imported = import_document(document, ImportOptions("gitea"))
    write_manifests(tmp_path, "gitea", imported.files())
    catalog, http = load_catalog(tmp_path), HttpAdapter()
    assert len(catalog.tools) > 400 and imported.skipped == []
    [variable] = imported.variables
    monkeypatch.setenv(variable, f"token {gitea.token}")

    async def call(name, /, **arguments):
        validate_arguments(catalog.tools[f"gitea_{name}"], arguments)
        [leg] = catalog.routes[f"gitea_{name}"].legs
        return (await http.send(dispatch(leg.target, leg.operation, arguments))).data

    repo = {"owner": gitea.user, "repo": "imported"}
    await call("createCurrentUserRepo", name="imported", auto_init=True)
    issue = await call("issueCreateIssue", **repo, title="标题", body="Text")
    file = {"filename": "a.txt", "text": "hello"}
    upload = await call("issueCreateIssueAttachment", **repo, index=issue["number"], attachment=file)
    await call("repoCreateFile", **repo, filepath="docs/a b.md", content="aGk=")
    assert (issue["title"], issue["body"], upload["name"], upload["size"]) == ("标题", "Text", "a.txt", 5)
    assert await call("repoGetRawFile", **repo, filepath="docs/a b.md") == "hi"
    assert await call("repoDelete", **repo) is None
    await http.aclose()
