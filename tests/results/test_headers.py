"""A reply's headers and its next page reach the caller, and nothing that the caller may not see comes with them."""

import json

import pytest

from activities.adapters.http.adapter import HttpAdapter
from agent_reach import Result
from agent_reach.prose import describe_result
from app.cli.calls import show
from app.mcp.results import of_result
from tests.support.backend import Answer
from tests.support.reach import tool
from tests.support.wire import dispatch, wire_server

PHONE = "13987654321"
SCHEMA = {"type": "object", "properties": {"cursor": {"type": "string"}, "phone": {"type": "string"}}}
PAGED = {"Link": '</crates?cursor=zq81x>; rel="next"', "X-Total-Count": "3"}
SHOWN = ({"link": PAGED["Link"], "x-total-count": "3"}, {"cursor": "zq81x"})
MASKED = {"name": "private", "apply_to": ["*"], "mask_fields": ["phone"], "mask_rule": "139****1234"}


@pytest.fixture
def crates(reach, backend, own):
    def configure(*policies, path="/crates", others=(), **keys):
        listing = tool(own, backend.url + path, input_schema=SCHEMA, **keys)
        reach.configure({"tools": [listing, *others], "policies": list(policies)})
        return own

    backend.on("/crates", lambda hit: Answer([3]) if "cursor" in hit.query else Answer([1, 2], headers=PAGED))
    return configure


def beside(result):
    return result["headers"], result["next_page"]


def test_a_list_is_read_to_its_end_by_next_page(reach, crates):
    name = crates()
    first = reach.call(name)
    assert beside(first) == SHOWN
    last = reach.call(name, first["next_page"])
    assert (last["data"], *beside(last)) == ([3], {}, None)
    told = describe_result(Result(**first))
    assert ('call the same tool with: {"cursor": "zq81x"}' in told, '"x-total-count": "3"' in told) == (True, True)
    assert describe_result(Result(**last)) == "[3]"


@pytest.mark.parametrize("status", [201, 303])
def test_a_write_tells_where_it_put_things_without_the_targets_address_and_so_does_its_replay(
    reach, backend, crates, own, status
):
    name = crates(method="POST")
    backend.on("/crates", Answer(b"", status, {"Location": f"{backend.url}/crates/7", **PAGED}))
    first, again = (reach.call(name, idempotency_key=own) for _ in range(2))
    assert (first["headers"]["location"], first["next_page"]) == ("/crates/7", None)
    assert (again["replayed"], beside(again), len(backend.hits("/crates"))) == (True, beside(first), 1)


async def test_several_link_headers_are_one():
    async def answer(seen, writer):
        return b"HTTP/1.1 204 \r\nLink: </a>; rel=next\r\nlink: </b>; rel=last\r\n\r\n"

    adapter = HttpAdapter()
    async with wire_server() as server:
        server.answer = answer
        reply = await adapter.send(dispatch(server.url))
        await adapter.aclose()
    assert reply.headers["link"] == "</a>; rel=next, </b>; rel=last"


def test_a_named_header_is_shown_unless_it_is_a_credential_or_too_long(reach, backend, crates):
    harmless = {"X-Page": "1", "X-Next-Page-Token": "abc", "X-Checksum": "ab//cd=="}
    barred = dict.fromkeys(["Set-Cookie", "Authorization", "X-Api-Key", "X-CSRF-Token", "X-Session-Id"], "hush")
    name = crates(reply_headers=[*harmless, *barred])
    backend.on("/crates", Answer(headers={**harmless, **barred, "X-Other": "1", "ETag": "e" * 9000}))
    result = reach.call(name)
    assert result["headers"] == {name.lower(): value for name, value in harmless.items()}
    assert result["warnings"] == ["These headers of the reply are too long, and are left out: etag."]


def test_a_key_that_a_link_repeats_is_struck_and_the_next_page_still_works(reach, backend, crates, tmp_path):
    (tmp_path / "key").write_text("s3cret/key")
    name = crates(path=f"/crates?k=${{file:{tmp_path}/key}}&appkey=written-out")
    link = f'<{backend.url}/crates?k=s3cret%2Fkey&appkey=written-out&cursor=b>; rel="next"'
    backend.on("/crates", Answer(headers={"Link": link, "Location": "https://me:pw@cdn.example/a?access_token=t0"}))
    assert beside(reach.call(name)) == (
        {
            "link": '</crates?k=[secret]&appkey=[secret]&cursor=b>; rel="next"',
            "location": "https://cdn.example/a?access_token=[secret]",
        },
        {"cursor": "b"},
    )


def test_a_masked_argument_is_not_repeated_and_the_way_on_is_still_told(reach, backend, crates):
    name = crates(MASKED)
    headers = {"Link": f'<?phone={PHONE}&cursor=b>; rel="next"', "Location": "/people/13900001111"}
    backend.on("/crates", Answer(headers=headers))
    result = reach.call(name, {"phone": PHONE})
    assert beside(result) == (
        {"link": '<?phone=139****4321&cursor=b>; rel="next"', "location": "/people/139****1111"},
        None,
    )
    assert result["warnings"] == ['There is a next page: call again with the same arguments, but {"cursor":"b"}.']


def test_a_cursor_that_is_a_masked_value_of_the_reply_is_withheld(reach, backend, crates):
    name = crates(MASKED)
    backend.on("/crates", Answer([{"phone": PHONE}], headers={"Link": f'<?cursor={PHONE}>; rel="next"'}))
    result = reach.call(name)
    assert (result["next_page"], PHONE in json.dumps(result)) == (None, False)


def test_a_stale_result_keeps_them(reach, backend, crates):
    name = crates(cache={"stale_s": 600})
    reach.call(name)
    backend.on("/crates", Answer(status=503, headers={"Retry-After": "600"}))
    stale = reach.call(name)
    assert (stale["data_freshness"], beside(stale)) == ("stale", SHOWN)


def test_a_chains_step_keeps_them(reach, crates):
    chain = reach.post("/v1/chains", {"steps": [{"id": "a", "tool": crates()}], "wait_ms": 30_000}).json()
    assert beside(chain["steps"]["a"]) == SHOWN


def test_a_value_that_a_step_was_given_unmasked_is_not_in_its_next_page(reach, backend, own):
    steps = [
        {"id": "who", "tool": "who"},
        {"id": "list", "tool": "crates", "arguments": {"phone": {"$from": "steps.who.phone"}}},
    ]
    reach.configure(
        {
            "tools": [tool("who", f"{backend.url}/who"), tool("crates", f"{backend.url}/crates", input_schema=SCHEMA)],
            "policies": [{**MASKED, "apply_to": ["who"]}],
            "chains": [{"name": own, "description": "Lists.", "steps": steps, "unmasked": ["steps.who.phone"]}],
        }
    )
    backend.on("/who", {"phone": PHONE})
    backend.on("/crates", Answer(headers={"Link": f'<?phone={PHONE}&cursor=b>; rel="next"'}))
    chain = reach.get(f"/v1/chains/{reach.call(own)['invocation_id']}").json()
    assert (backend.hits("/crates")[0].query, PHONE in json.dumps(chain)) == ({"phone": PHONE}, False)
    assert ("cursor=b" in chain["steps"]["list"]["headers"]["link"], chain["steps"]["list"]["next_page"]) == (
        True,
        None,
    )


def test_the_next_page_holds_only_what_the_caller_may_send(reach, backend, own):
    types = {"owner": "string", "shelf": "string", "sudo": "string", "page": "integer"}
    fixed = {"owner": {"fixed": "acme"}, "shelf": {"fixed": "top"}, "sudo": {"hidden": True}}
    schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}
    listing = tool(own, f"{backend.url}/{{owner}}/crates", input_schema=schema)
    reach.configure({"tools": [listing], "overlays": [{"apply_to": [own], "arguments": fixed}]})
    links = ["?shelf=top&page=2", "?page=3", "?shelf=low&page=2", "?sudo=root&page=2", "/other/crates?page=2"]
    backend.on("/acme/crates", *(Answer(headers={"Link": f"<{link}>; rel=next"}) for link in links))
    pages = [reach.call(own)["next_page"]]
    pages += [reach.call(own, pages[0])["next_page"] for _ in links[1:]]
    assert pages == [{"page": 2}, {"page": 3}, None, None, None]


def test_a_cached_result_keeps_them(reach, backend, crates):
    name = crates(cache={"ttl_s": 600})
    _, cached = reach.call(name), reach.call(name)
    assert (cached["data_freshness"], beside(cached), len(backend.hits())) == ("cached", SHOWN, 1)


def test_another_reader_sees_them_under_its_own_masks(reach, backend, crates):
    name = crates({**MASKED, "if": '"admin" in caller.roles'})
    backend.on("/crates", Answer(headers={"Link": f'<?phone={PHONE}&cursor=b>; rel="next"'}))
    result = reach.call(name, {"phone": PHONE})
    assert result["next_page"] == {"phone": PHONE, "cursor": "b"}
    seen = reach.get(f"/v1/calls/{result['invocation_id']}", key=reach.admin_key).json()
    assert beside(seen) == ({"link": '<?phone=139****4321&cursor=b>; rel="next"'}, None)


def test_mcp_and_the_command_line_tell_of_the_next_page(capsys):
    result = Result(invocation_id="i", status="succeeded", data={"a": 1}, headers=SHOWN[0], next_page=SHOWN[1])
    direct = of_result(result, direct=True)
    assert '{"cursor": "zq81x"}' in direct.content[0].text
    show(result, as_json=False)
    assert 'x-total-count: 3\nnext page: {"cursor": "zq81x"}' in capsys.readouterr().err


def test_a_link_is_a_path_when_the_address_is_a_variable_and_a_token_in_it_is_no_argument(reach, backend, tmp_path):
    (tmp_path / "url").write_text(backend.url)
    reach.configure({"tools": [tool("crates", f"${{file:{tmp_path}/url}}/crates")]})
    backend.on(
        "/crates", Answer([1], headers={"Link": f'<{backend.url}/crates?page=2&access_token=abcdef>; rel="next"'})
    )
    result = reach.call("crates")
    assert result["headers"]["link"] == '</crates?page=2&access_token=[secret]>; rel="next"'
    assert "abcdef" not in json.dumps(result)
