"""The reply headers and the file arguments of imported tools."""

import pytest

from core.catalog.schemas import fits, validate_arguments

PRIVATE = ("Set-Cookie", "Authorization", "X-Auth-Token", "X-Api-Key", "X-Session-Id", "X-CSRF", "X-Pass", "token")
KEY = {"k": {"type": "apiKey", "in": "header", "name": "x-pass"}}
FILE = {"filename": "a.bin", "base64": "AAE="}


@pytest.mark.parametrize("is_swagger", [False, True])
def test_the_headers_of_successful_replies_are_written_but_no_credential(api, is_swagger):
    password = {"format": "password"} if is_swagger else {"$ref": "#/components/headers/Pin"}
    headers = {name: {} for name in ("X-Page", "X-Next-Token", "Content-Type", "not a name", *PRIVATE)} | {
        "X-Pin": password
    }
    shared = {"responses": {"Page": {"headers": headers}}}
    responses = {
        "200": {"$ref": "#/responses/Page" if is_swagger else "#/components/responses/Page"},
        "202": {"$ref": "#/nowhere"},
        "2XX": {"headers": {"x-page": {}, "X-Job": {"$ref": "#/nowhere"}}},
        "429": {"headers": {"X-Wait": {}}},
    }
    paths = {"/a": {"get": {"responses": responses}}, "/b": {"get": {}}}
    if is_swagger:
        api.write(paths, swagger="2.0", host="127.0.0.1:1", securityDefinitions=KEY, **shared)
    else:
        api.write(paths, KEY, components={**shared, "headers": {"Pin": {"schema": {"format": "password"}}}})
    api.text()
    assert [tool.reply_headers for tool in api.catalog.tools.values()] == [("X-Job", "X-Next-Token", "X-Page"), ()]


@pytest.mark.parametrize(
    ("media_type", "is_file"),
    [
        ("application/octet-stream", True),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", True),
        ("application/vnd.oasis.opendocument.text", True),
        ("text/csv", False),
        ("application/atom+xml; charset=utf-8", False),
        ("application/x-ndjson", False),
        ("application/x-yaml", False),
    ],
)
def test_a_raw_body_takes_a_handle_and_base64_too_unless_its_type_is_text(api, media_type, is_file):
    api.write({"/a": {"put": {"requestBody": {"content": {media_type: {}}}}}}).text()
    tool = api.catalog.tools["api_put_a"]
    assert api.catalog.routes[tool.name].legs[0].operation["body"] == "body"
    validate_arguments(tool, {"body": FILE if is_file else "text"})
    validate_arguments(tool, {"body": {"$file": "an id"}})
    assert fits(tool, {"body": FILE}) is is_file
