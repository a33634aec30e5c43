import pytest

from app.registry.ownership import compile_part
from core.base.settings import Settings
from core.catalog.bundle import Bundle
from core.catalog.compile import compile_bundle
from core.catalog.live import LiveCatalog
from core.registry.versions import Versions
from core.store import registry
from core.store.opening import open_store, open_vault

TOOL = "{name: a, endpoint: 'http://h'}"
HEADER = "targets:\n  - name: t\n    url: http://h\n    headers: {X-User: '${user.id}'}\n"


def compiled(text):
    return compile_bundle(Bundle(files={"main.yaml": text}))


@pytest.mark.parametrize(
    ("text", "line", "path"),
    [
        (HEADER, 4, "user.id"),
        (HEADER.replace("${user.id}", "id={{ caller.id }}"), 4, "caller.id"),
        (HEADER.replace("${user.id}", "{tenant.id}"), 4, "tenant.id"),
        (HEADER.replace("${user.id}", "${user.email:-nobody}"), 4, "user.email"),
        ("tools:\n  - {name: a, endpoint: 'http://h/users/${user.id}'}", 2, "user.id"),
        ("targets:\n  - {name: t, type: mcp, command: [x], env: {WHO: '${user.id}'}}", 2, "user.id"),
        (
            f"tools: [{TOOL}]\nchains: [{{name: c, steps: [{{id: s, tool: a, arguments: {{b: '${{user.id}}'}}}}]}}]",
            2,
            "user.id",
        ),
    ],
)
def test_text_that_seems_to_name_the_caller_is_an_error_that_says_what_to_write(text, line, path):
    [error] = compiled(text).errors
    assert error.line == line
    assert "forward_identity" in error.message and f"fixed: {{$from: {path}}}" in error.message


def test_what_the_error_advises_compiles_without_a_word():
    report = compiled("""
tools: [{name: a, endpoint: "http://h", operation: {headers: {X-User: "{user}"}}, input_schema: {q: string}}]
overlays: [{apply_to: [a], arguments: {user: {fixed: {$from: user.id}}}}]
""")
    assert (report.errors, report.warnings, report.catalog.tools["a"].presets.reserved) == ((), (), {"user"})


async def test_a_version_that_was_stored_with_it_loads_and_holds_up_no_team(tmp_path):
    bundle = Bundle(files={"main.yaml": HEADER + "teams: [{name: pay, role: dev, names: [pay.*], hosts: [h]}]"})
    settings = Settings(data=tmp_path)
    async with open_store(settings) as store:
        versions = Versions(store, await open_vault(store, settings), LiveCatalog())
        sealed = await versions.seal(bundle)
        await store.write(lambda connection: registry.add_bundle(connection, bundle.version, sealed))
        old = await versions.load(bundle.version)
    part = Bundle(files={"main.yaml": "tools: [{name: pay.a, endpoint: 'http://h'}]"})
    assert list(compile_part(old, old.catalog.teams[0], part)[1].require().tools) == ["pay.a"]
