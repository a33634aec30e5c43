"""Keys, and what each holder may see."""

import json

import pytest

from tests.support.reach import tool
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def shop(reach, backend):
    tools = [
        tool("weather", backend.url + "/weather", description="The weather in a city."),
        tool("orders", backend.url + "/orders", description="Look up orders.", permissions=["order:read"]),
        tool(
            "refunds",
            backend.url + "/refunds",
            description="Refund orders.",
            permissions=["order:read", "refund:write"],
        ),
    ]
    reach.configure({"tools": tools, "roles": {"support": ["order:read"]}})


@pytest.mark.slow
def test_a_key_from_the_command_line_works_is_stored_hashed_and_can_be_revoked(reach):
    made = reach.cli("keys", "create", "客服", "--tenant", "shop", "--role", "support", "--permission", "x")
    (key,) = made.stdout.splitlines()
    assert reach.call("orders", key=key)["status"] == "succeeded"
    assert not [path for path, text in reach.files().items() if key in text]
    listed = reach.cli("keys", "list", "--json").stdout
    (entry,) = [item for item in json.loads(listed)["items"] if item["name"] == "客服"]
    assert (entry["tenant"], entry["roles"], key in listed) == ("shop", ["support"], False)
    assert reach.cli("keys", "revoke", entry["id"]).returncode == 0
    eventually(lambda: reach.send("orders", key=key).status_code == 401)
    assert reach.cli("keys", "revoke", entry["id"]).returncode == 1


@pytest.mark.parametrize("name", ["jwt:someone", "a/b", "", "x" * 101, "two\nlines", "end\n"])
def test_a_name_that_could_pass_for_another_caller_is_refused(reach, name):
    assert reach.post("/v1/keys", {"name": name}, key=reach.admin_key).status_code == 422


def test_permissions_hold_in_listing_discovery_and_calling(reach, backend):
    key = reach.key("desk", roles=["support"])
    assert [item["name"] for item in reach.get("/v1/tools", key=key).json()["items"]] == ["orders", "weather"]
    assert reach.get("/v1/tools/refunds", key=key).status_code == 404

    def best(key):
        return [
            it["name"]
            for it in reach.post("/v1/discover", {"task": "Refund orders", "max_tools": 1}, key=key).json()["tools"]
        ]

    eventually(lambda: best(reach.agent_key) == ["refunds"])
    assert best(key) == ["orders"]
    assert (reach.send("refunds", key=key).status_code, backend.hits()) == (403, [])


def test_tools_come_in_pages_and_show_no_address(reach, backend):
    first = reach.get("/v1/tools", limit=2)
    rest = reach.get("/v1/tools", limit=2, cursor=first.json()["next_cursor"]).json()
    assert [item["name"] for item in first.json()["items"] + rest["items"]] == ["orders", "refunds", "weather"]
    assert (rest["next_cursor"], str(backend.port) in first.text) == (None, False)


@pytest.mark.parametrize(
    ("name", "tenant", "roles", "status"),
    [
        ("owner", "north", [], 200),
        ("colleague", "north", [], 404),
        ("owner", "south", [], 404),
        ("checker", "north", ["auditor"], 200),
        ("checker", "south", ["auditor"], 404),
        ("root", "south", ["admin"], 200),
    ],
)
def test_a_call_is_read_only_by_its_caller_its_tenants_auditor_and_an_admin(reach, name, tenant, roles, status):
    call = reach.call("weather", key=reach.key("owner", tenant="north"))
    assert (
        reach.get(f"/v1/calls/{call['invocation_id']}", key=reach.key(name, tenant=tenant, roles=roles)).status_code
        == status
    )
