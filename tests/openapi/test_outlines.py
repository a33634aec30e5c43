import pytest

from core.auth.identity import Caller, Subject
from core.discovery.browsing import BrowseRequest, one_page
from tests.openapi.test_importing import REAL, ref


def record(**fields):
    return {"type": "object", "properties": fields}


def test_a_pages_records_keep_their_fields_and_what_is_within_them_its_first_few(api):
    text = {"type": "string"}
    person = record(**dict.fromkeys("abcdefg", text), id={"type": "integer"})
    state = {"anyOf": [{"type": "string", "enum": ["open", "shut"], "description": "Dropped."}, {"type": "null"}]}
    issue = record(**dict.fromkeys("abcdefg", text), state=state, author=ref("Person"), parent=ref("Issue"))
    page = record(items={"type": "array", "items": ref("Issue")})
    answer = {"responses": {"200": {"content": {"application/json": {"schema": page}}}}}
    api.write({"/issues": {"get": answer}}, components={"schemas": {"Person": person, "Issue": issue}}).text()
    [tool] = api.catalog.tools.values()
    fields = tool.output_schema["properties"]["items"]["items"]["properties"]
    assert list(fields) == list(issue["properties"])
    assert fields["state"] == {"type": ["string", "null"], "enum": ["open", "shut", None]}
    assert list(fields["author"]["properties"]) == ["id", *"abcde"]
    assert list(fields["parent"]["properties"]) == list("abcdef")


@pytest.mark.slow
@pytest.mark.skipif(not REAL.is_dir(), reason="The real documents are not part of the project.")
@pytest.mark.parametrize("name", ["gitea.json", "polar.yaml", "go-admin-zh.json"])
def test_each_tool_of_a_real_api_is_in_one_small_group_and_has_a_signature_that_runs(api, name):
    api.document = REAL / name
    api.text("--base-url", "http://127.0.0.1:1")
    catalog, subject, signed = api.catalog, Subject(caller=Caller(id="agent")), []

    def browse(**request):
        return one_page(catalog, subject, frozenset(catalog.tools), BrowseRequest(**request))

    for group in browse().groups:
        assert group.count <= 50
        cursor = ""
        while cursor is not None:
            page = browse(group=group.name, signatures=True, cursor=cursor)
            exec(page.signatures, {})
            signed += [tool.name for tool in page.tools]
            cursor = page.next_cursor
    assert sorted(signed) == sorted(catalog.tools)
