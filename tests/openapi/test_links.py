"""A document's links become prerequisites."""

import pytest

from core.base.errors import InvalidConfiguration


def answering(name, **link):
    return {"operationId": name, "responses": {"200": {"description": "", "links": {"next": link}}}}


PATHS = {
    "/a": {
        "post": answering("make", operationId="use", parameters={"ticket": "$response.body#/id"}),
        "get": answering("find", **{"$ref": "#/components/links/Use"}),
    },
    "/b/{ticket}": {"put": answering("use", operationId="find", parameters={"unknown": "$response.body#/id"})},
    "/c": {"get": answering("broken", **{"$ref": "#/nowhere"})},
}
USE = {"operationRef": "#/paths/~1b~1%7Bticket%7D/put", "parameters": {"path.ticket": "$response.body#/0/id"}}


@pytest.mark.parametrize(
    ("options", "finder"),
    [((), "api_find"), (("--method", "post", "--method", "put"), "api_make"), (("--method", "put"), None)],
)
def test_a_link_names_the_imported_tool_that_yields_an_argument_and_a_read_before_a_write(api, options, finder):
    api.write(PATHS, components={"links": {"Use": USE}}).text(*options)
    linked = {name: tool.prerequisites for name, tool in api.catalog.tools.items() if tool.prerequisites}
    assert linked == ({"api_use": {"ticket": finder}} if finder else {})


def test_an_overlay_may_name_a_prerequisite_but_only_one_that_exists(api):
    api.write(PATHS).text()
    overlay = "overlays: [{apply_to: [api_use], prerequisites: {ticket: %s}}]"
    (api.out / "mine.yaml").write_text(overlay % "api_broken")
    assert api.catalog.tools["api_use"].prerequisites == {"ticket": "api_broken"}
    (api.out / "mine.yaml").write_text(overlay % "api_fnd")
    with pytest.raises(InvalidConfiguration, match="api_fnd"):
        api.catalog  # noqa: B018
