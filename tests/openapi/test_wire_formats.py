"""Each test imports a document, compiles what was written, and calls a real server with it."""

import json
from email import message_from_bytes
from email.policy import HTTP

import pytest

from activities.adapters.http.adapter import HttpAdapter
from core.base.errors import InvalidArguments
from core.catalog.compile import load_catalog
from core.catalog.kinds import operation_of
from core.catalog.schemas import validate_arguments
from core.catalog.writer import write_manifests
from core.openapi.document import Document
from core.openapi.importer import ImportOptions, import_document
from tests.support.wire import dispatch, wire_server

LIST, OBJECT = ["a", "b c"], {"R": 1, "G": "x,y"}
TEXT, BINARY = {"type": "string"}, {"type": "string", "format": "binary"}


@pytest.fixture
async def call(tmp_path):
    http = HttpAdapter()
    async with wire_server() as server:

        async def call(operation, arguments, path="/p", method="post", **root):
            root = root if "swagger" in root else {"openapi": "3.0.3", **root}
            document = Document({**root, "paths": {path: {method: operation}}})
            write_manifests(tmp_path, "api", import_document(document, ImportOptions("api", server.url)).files())
            catalog = load_catalog(tmp_path)
            [tool] = catalog.tools.values()
            [leg] = catalog.routes[tool.name].legs
            validate_arguments(tool, arguments)
            operation_of(leg).check_arguments(arguments)
            await http.send(dispatch(leg.target, leg.operation, arguments, headers={"X-Request-Id": "ours"}))
            return server.seen[-1]

        yield call
    await http.aclose()


def one(place, **keys):
    return {"parameters": [{"name": "v", "in": place, **keys}]}


def body(media_type, schema, **keys):
    return {"requestBody": {"content": {media_type: {"schema": schema, **keys}}}}


def fields(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("style", "explode", "sent"),
    [
        ("simple", False, ["5", "a,b%20c", "R,1,G,x%2Cy"]),
        ("simple", True, ["5", "a,b%20c", "R=1,G=x%2Cy"]),
        ("label", False, [".5", ".a,b%20c", ".R,1,G,x%2Cy"]),
        ("label", True, [".5", ".a.b%20c", ".R=1.G=x%2Cy"]),
        ("matrix", False, [";v=5", ";v=a,b%20c", ";v=R,1,G,x%2Cy"]),
        ("matrix", True, [";v=5", ";v=a;v=b%20c", ";R=1;G=x%2Cy"]),
    ],
)
async def test_path_styles(call, style, explode, sent):
    for value, expected in zip((5, LIST, OBJECT), sent, strict=True):
        seen = await call(one("path", style=style, explode=explode), {"v": value}, path="/p/{v}")
        assert (seen.target, seen.body) == (f"/p/{expected}", b"")


@pytest.mark.parametrize(
    ("keys", "value", "sent"),
    [
        ({}, LIST, "v=a&v=b%20c"),
        ({"schema": {"type": "object"}}, OBJECT, "R=1&G=x%2Cy"),
        ({"explode": False}, LIST, "v=a,b%20c"),
        ({"explode": False}, OBJECT, "v=R,1,G,x%2Cy"),
        ({"style": "spaceDelimited"}, ["a", "b"], "v=a%20b"),
        ({"style": "pipeDelimited"}, ["a", "b"], "v=a%7Cb"),
        ({"style": "pipeDelimited", "explode": True}, ["a", "b"], "v=a&v=b"),
        ({"style": "deepObject", "explode": True}, {"R": 1, "in": {"x": False}}, "v%5BR%5D=1&v%5Bin%5D%5Bx%5D=false"),
        ({"allowReserved": True}, "a/b:c&d=#", "v=a/b:c%26d%3D%23"),
        ({"content": {"application/json": {}}}, {"a": [1]}, "v=%7B%22a%22%3A%5B1%5D%7D"),
        ({}, "", "v="),
    ],
)
async def test_query_styles(call, keys, value, sent):
    assert (await call(one("query", **keys), {"v": value})).target == f"/p?{sent}"


async def test_header_and_cookie_styles(call):
    assert (await call(one("header"), {"v": LIST})).headers["v"] == "a,b c"
    assert (await call(one("header", explode=True), {"v": {"R": 1, "G": 2}})).headers["v"] == "R=1,G=2"
    assert (await call(one("cookie"), {"v": "a; admin=1"})).headers["cookie"] == "v=a%3B%20admin%3D1"
    assert (await call(one("cookie", explode=False), {"v": [1, 2]})).headers["cookie"] == "v=1,2"
    seen = await call({"parameters": [{"name": "X-Request-Id", "in": "header"}]}, {"X-Request-Id": "theirs"})
    assert seen.headers["x-request-id"] == "theirs"


@pytest.mark.parametrize(
    ("name", "sent"), [(None, "a,b"), ("ssv", "a%20b"), ("tsv", "a%09b"), ("pipes", "a%7Cb"), ("multi", "a&v=b")]
)
async def test_swagger_collection_formats(call, name, sent):
    keys = {"type": "array", "items": TEXT, "collectionFormat": name}
    seen = await call(one("query", **keys), {"v": ["a", "b"]}, swagger="2.0", basePath="/v1")
    assert seen.target == f"/v1/p?v={sent}"
    assert (await call(one("formData", **keys), {"v": ["a", "b"]}, swagger="2.0")).body == f"v={sent}".encode()


async def test_names_that_collide_get_a_prefix_and_go_back_under_their_own(call):
    parameters = [{"name": "id", "in": place} for place in ("query", "path", "header")]
    operation = {"parameters": parameters, **body("application/json", fields(id=TEXT, note=TEXT))}
    arguments = {"id": "1", "query_id": "2", "header_id": "3", "body_id": "4", "note": "备注"}
    seen = await call(operation, arguments, path="/p/{id}")
    assert (seen.target, seen.headers["id"], json.loads(seen.body)) == ("/p/1?id=2", "3", {"id": "4", "note": "备注"})


async def test_an_argument_that_the_document_lacks_is_refused_unless_the_body_is_open(call):
    with pytest.raises(InvalidArguments, match="'sudo' is not a known field"):
        await call(one("query"), {"sudo": "admin"})
    seen = await call(one("query") | body("application/json", {"type": "object"}), {"v": 1, "any": 2})
    assert (seen.target, seen.body) == ("/p?v=1", b'{"any":2}')


async def test_the_fields_of_composed_bodies_are_top_level(call):
    either = {"oneOf": [fields(card=TEXT) | {"required": ["card"]}, fields(iban=TEXT) | {"required": ["iban"]}]}
    base = fields(id={"readOnly": True}, note={**TEXT, "nullable": True}) | {"required": ["id", "note"]}
    operation = body("application/merge-patch+json", {"allOf": [base, either]})
    seen = await call(operation, {"note": None, "iban": "x"}, method="patch")
    assert (seen.headers["content-type"], seen.body) == ("application/merge-patch+json", b'{"note":null,"iban":"x"}')
    with pytest.raises(InvalidArguments, match="'note' is required"):
        await call(operation, {"iban": "x"})


@pytest.mark.parametrize(
    ("media_type", "schema", "value", "sent"),
    [
        ("application/json", {"type": "array"}, [1, 2], b"[1,2]"),
        ("application/json", TEXT, "a", b'"a"'),
        ("text/plain", TEXT, "你好", "你好".encode()),
        ("application/xml", fields(a=TEXT), "<a/>", b"<a/>"),
        ("application/octet-stream", BINARY, {"base64": "AP8="}, b"\x00\xff"),
    ],
)
async def test_any_other_body_is_the_argument_body(call, media_type, schema, value, sent):
    seen = await call(one("query") | body(media_type, schema), {"body": value, "v": 1}, method="delete")
    assert (seen.target, seen.headers["content-type"], seen.body) == ("/p?v=1", media_type, sent)


async def test_a_form_follows_its_encodings(call):
    encoding = {"meta": {"style": "deepObject"}, "ids": {"explode": False}}
    operation = body("application/x-www-form-urlencoded", fields(a=TEXT, meta={}, ids={}), encoding=encoding)
    seen = await call(operation, {"a": "x&y", "meta": {"k": 1}, "ids": [1, 2]})
    assert seen.body == b"a=x%26y&meta%5Bk%5D=1&ids=1,2"


async def test_multipart_carries_files_text_and_json(call):
    schema = fields(logo=BINARY, pages={"type": "array", "items": BINARY}, meta={"type": "object"}, n={})
    logo = {"filename": 'a"\r\n.png', "base64": "AP8="}
    arguments = {"logo": logo, "pages": ["/etc/hostname", "二"], "meta": {"a": 1}, "n": [1, True]}
    seen = await call(body("multipart/form-data", schema), arguments)
    message = message_from_bytes(
        f"Content-Type: {seen.headers['content-type']}\r\n\r\n".encode() + seen.body, policy=HTTP
    )
    parts = [
        (
            it.get_param("name", header="content-disposition"),
            it.get_filename(),
            it["content-type"],
            it.get_payload(decode=True),
        )
        for it in message.iter_parts()
    ]
    assert parts == [
        ("logo", "a%22%0D%0A.png", "image/png", b"\x00\xff"),
        ("pages", "pages", "application/octet-stream", b"/etc/hostname"),
        ("pages", "pages", "application/octet-stream", "二".encode()),
        ("meta", None, "application/json", b'{"a":1}'),
        ("n", None, None, b"1"),
        ("n", None, None, b"true"),
    ]


@pytest.mark.parametrize(
    ("scheme", "target", "headers"),
    [
        ({"type": "http", "scheme": "Bearer"}, "/p", {"authorization": "Bearer hush"}),
        ({"type": "http", "scheme": "basic"}, "/p", {"authorization": "Basic hush"}),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "/p", {"x-key": "hush"}),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, "/p", {"cookie": "sid=hush"}),
        ({"type": "apiKey", "in": "query", "name": "key"}, "/p?key=hush", {}),
    ],
)
async def test_security_schemes_come_from_variables(call, monkeypatch, scheme, target, headers):
    monkeypatch.setenv("API_MAIN_KEY", "hush")
    seen = await call({}, {}, security=[{"mainKey": []}], components={"securitySchemes": {"mainKey": scheme}})
    assert seen.target == target and headers.items() <= seen.headers.items()


async def test_a_document_cannot_make_the_gateway_send_a_variable(call, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hush")
    assert (await call({}, {"PRIVATE": "x"}, path="/p/${PRIVATE}")).target == "/p/%24x"


async def test_a_body_with_a_discriminator_takes_a_subtypes_fields(call):
    pet, cat = fields(kind=TEXT), {"kind": "Cat", "skill": "lazy"}
    seen = await call(body("application/json", {**pet, "discriminator": {"propertyName": "kind"}}), cat)
    assert json.loads(seen.body) == cat
    with pytest.raises(InvalidArguments, match="skill"):
        await call(body("application/json", pet), cat)


@pytest.mark.parametrize("name", ["v", "v+"])
async def test_a_greedy_placeholder_is_the_parameter_that_is_declared(call, name):
    operation = one("path", name=name, schema=TEXT)
    assert (await call(operation, {name: "a/b"}, path="/p/{v+}")).target == "/p/a%2Fb"
    with pytest.raises(InvalidArguments, match="string"):
        await call(operation, {name: 1}, path="/p/{v+}")
