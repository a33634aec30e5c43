"""A program, script or configuration file that was written against a release keeps working."""

import importlib
import json

import mcp_types as types
import pytest
from mcp.server.lowlevel import Server
from starlette.requests import Request

from tests.released import interface
from tests.released.release import FORMATS, recorded

each_release = pytest.mark.parametrize("format", FORMATS)


@each_release
def test_every_module_imports_and_has_every_public_name(format):
    missing = []
    for path, names in recorded(format, "interface/modules").items():
        try:
            module = importlib.import_module(path)
        except ImportError:
            missing.append(path)
        else:
            missing += [f"{path}.{name}" for name in names if not hasattr(module, name)]
    assert missing == []


@each_release
def test_the_sdk_takes_what_it_took(format):
    current = interface.sdk(recorded(format, "interface/modules"))
    assert list(interface.breaks(recorded(format, "interface/sdk"), current)) == []


@each_release
@pytest.mark.parametrize("part", ["commands", "settings", "configuration", "console"])
def test_commands_settings_keys_and_pages_take_what_they_took(format, part):
    assert list(interface.breaks(recorded(format, f"interface/{part}"), getattr(interface, part)())) == []


@each_release
def test_the_routes_take_and_answer_what_they_did(format, reach):
    current = interface.routes(reach.get("/openapi.json").json())
    assert list(interface.breaks(recorded(format, "interface/routes"), current)) == []


async def test_a_program_can_still_have_one_mcp_call_answered():
    async def call(context, params):
        await context.session.report_progress(1)
        return types.CallToolResult(content=[types.TextContent(text=params.name)])

    answer_call = importlib.import_module("app.mcp.shortcut").answer_call
    server = Server("own", on_call_tool=call)
    request = Request({"type": "http", "method": "POST", "headers": [(b"accept", b"application/json")]})
    asked = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "ping"}}
    reply = json.loads((await answer_call(server, request, json.dumps(asked).encode())).body)
    assert (reply["id"], reply["result"]["content"][0]["text"]) == (7, "ping")
    for other in (json.dumps(asked | {"method": "tools/list"}).encode(), b"{"):
        assert await answer_call(server, request, other) is None


OLD = {"f": {}, "f a": {"takes": ["integer", "string"], "position": 0, "default": 1, "maximum": 9}}


@pytest.mark.parametrize(
    ("new", "complaints"),
    [
        ({"f a": OLD["f a"] | {"takes": ["any"], "maximum": 10}, "f b": {}, "g c": {"required": True}}, []),
        ({}, ["f a is gone"]),
        ({"f a": OLD["f a"] | {"takes": ["integer"]}}, ["f a does not take string"]),
        ({"f a": OLD["f a"] | {"required": True}}, ["f a is required"]),
        ({"f a": OLD["f a"] | {"position": 1}}, ["f a has the position 1, not 0"]),
        ({"f a": OLD["f a"] | {"default": 2}}, ["f a has the default 2, not 1"]),
        ({"f a": OLD["f a"] | {"maximum": 8}}, ["f a has a narrower maximum"]),
        ({"f a": OLD["f a"] | {"minimum": 0}}, ["f a has a narrower minimum"]),
        ({"f a": OLD["f a"], "f b": {"required": True}}, ["f b is new and required"]),
    ],
)
def test_the_comparison_names_each_break_and_allows_additions(new, complaints):
    assert list(interface.breaks(OLD, {"f": {}, **new})) == complaints
