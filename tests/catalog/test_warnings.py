"""How `check` shows warnings, and which destructive tools it calls unguarded."""

import json

import pytest
import yaml

from core.catalog.bundle import Bundle
from core.catalog.compile import compile_bundle
from core.catalog.lint import unguarded
from core.catalog.problems import Problem, grouped
from tests.catalog.test_commands import run


def tools(count, **keys):
    return [{"name": f"t{n}", "endpoint": "http://127.0.0.1:1/a", **keys} for n in range(count)]


@pytest.fixture
def noisy(tmp_path):
    last = {"name": "z", "endpoint": "http://127.0.0.1:1/a", "headers": {"X-Api-Key": "${NOT_SET_ANYWHERE}"}}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"tools": [*tools(60, method="DELETE"), last]}))
    return tmp_path


def test_the_one_warning_that_matters_comes_first_and_the_rest_are_counted(noisy):
    lines = run("check", noisy).stdout.splitlines()
    assert len(lines) == 12 and "NOT_SET_ANYWHERE is not set" in lines[0]
    assert lines[1].startswith("warning (60) … is destructive") and "`if: tool.destructive`" in lines[1]
    assert lines[6].startswith("advice (61) descriptions")
    assert lines[-2:] == ["    and 58 more; --all lists them", "61 tools, 0 errors, 122 warnings"]


def test_a_flag_lists_every_warning_and_json_keeps_its_shape(noisy):
    listed = json.loads(run("check", noisy, "--json").stdout)["warnings"]
    assert len(listed) == 122 and {tuple(it) for it in listed} == {("file", "line", "message")}
    lines = run("check", noisy, "--all").stdout.splitlines()[:-1]
    assert sorted(line.partition(" ")[2] for line in lines) == sorted(str(Problem(**it)) for it in listed)


def test_warnings_with_no_kind_are_serious_and_group_by_their_wording():
    messages = [
        *(f"apply_to: '{name}' matches no tool" for name in ("a", "b*", "it's")),
        *(f"the variable {name} is not set here" for name in ("A", "low", "B_2", "C")),
        "the overlay's arguments 'a', 'b' fit 3 of shop.find",
        "the overlay's arguments 'c' fit 12 of tracker_list; did you mean 'd'?",
    ]
    advice = Problem(file="a", message="too short", kind="short")
    groups = grouped([advice, *(Problem(file="a", message=it) for it in messages)])
    assert [(it.title, it.serious, len(it.problems)) for it in groups] == [
        ("the overlay's arguments … fit … of …", True, 2),
        ("apply_to: … matches no tool", True, 3),
        ("the variable … is not set here", True, 4),
        ("short", False, 1),
    ]


def test_overlays_that_match_nothing_are_one_serious_kind(noisy):
    (noisy / "b.yaml").write_text(
        yaml.safe_dump({"overlays": [{"apply_to": [f"x{n}"], "hidden": True} for n in range(5)]})
    )
    lines = run("check", noisy).stdout.splitlines()
    assert lines[1].startswith("warning (5) ") and lines[2].startswith("    b.yaml:")


def approving(**keys):
    return {"policies": [{"name": "p", "requires_approval": True, **keys}]}


@pytest.mark.parametrize(
    ("guard", "left"),
    [
        ({}, ["t0", "t1"]),
        (approving(), []),
        (approving(apply_to=["t1"]), ["t0"]),
        (approving(**{"if": "tool.destructive"}), []),
        (approving(**{"if": "tool.method == 'POST'"}), ["t0", "t1"]),
        (approving(**{"if": "tool.destructive and user.role != 'owner'"}), []),
        (approving(**{"if": "tool.read_only and user.role != 'owner'"}), ["t0", "t1"]),
        (approving(**{"if": "user.risk > 0.7"}), ["t0", "t1"]),
        (approving(**{"if": "arguments.count > 9"}, apply_to=["t0"]), ["t1"]),
        (approving(requires_approval=False), ["t0", "t1"]),
        (approving(requires_approval=False, apply_to=["t0"]), ["t1"]),
        ({"policies": [{"name": "p", "apply_to": ["t0"], "quota": "5/day"}]}, ["t0", "t1"]),
        ({"routing": {"rules": [{"deny": ["t0"]}]}}, ["t1"]),
        ({"routing": {"rules": [{"deny": True, "if": "tool.destructive"}]}}, []),
        ({"routing": {"rules": [{"allow": True}]}}, ["t0", "t1"]),
    ],
)
def test_a_destructive_tool_is_guarded_only_by_what_stops_it_or_is_aimed_at_it(guard, left):
    harmless = {"name": "add", "endpoint": "http://127.0.0.1:1/a", "method": "POST"}
    retired = {**harmless, "name": "old", "method": "DELETE", "state": "retired"}
    text = yaml.safe_dump({"tools": [*tools(2, method="DELETE"), harmless, retired], **guard})
    assert unguarded(compile_bundle(Bundle(files={"a.yaml": text})).require()) == left


@pytest.mark.parametrize(("to_read", "left"), [("shop:read", []), ("shop:write", ["drop"])])
def test_a_permission_guards_a_tool_only_if_reading_does_not_need_it(to_read, left):
    entries = [
        {"name": name, "target": "shop", "permissions": [permission], "operation": {"method": method, "path": "/a"}}
        for name, method, permission in (("look", "GET", to_read), ("drop", "DELETE", "shop:write"))
    ]
    text = yaml.safe_dump({"targets": [{"name": "shop", "url": "http://127.0.0.1:1"}], "tools": [*entries, *tools(1)]})
    assert unguarded(compile_bundle(Bundle(files={"a.yaml": text})).require()) == left
