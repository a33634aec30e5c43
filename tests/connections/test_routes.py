import os
import pty
import re
import select
import subprocess

import pytest

from agent_reach import ErrorInfo
from agent_reach.errors import ConnectionRequired
from agent_reach.prose import describe_error
from tests.connections.fronts import code_on, site  # noqa: F401
from tests.support.reach import COMMAND
from tests.support.routes import refusal

# ruff: noqa: F811


def test_a_secret_is_stored_for_its_user_alone_and_is_never_shown(site, own):
    stored = site.ask("PUT", "/wiki", user=own, json={"secret": "s3cret-token"})
    listed = site.ask("GET", user=own)
    assert listed.json()["items"] == [stored.json()] and "s3cret" not in listed.text
    assert (stored.json()["target"], stored.json()["status"], stored.json()["last_used_at"]) == (
        "wiki",
        "connected",
        None,
    )
    assert site.connected(user=f"{own}-other") == []
    assert refusal(site.ask("DELETE", "/wiki", user=f"{own}-other")) == (404, "not_found")
    assert site.ask("DELETE", "/wiki", user=own).status_code == 204
    assert site.connected(user=own) == []


def test_a_caller_connects_only_to_the_targets_of_tools_that_it_may_use(site, own):
    key = site.reach.key(own)
    closed, unknown = (site.ask("POST", key=key, json={"target": name}) for name in ("vault", "nowhere"))
    assert closed.status_code == 404 and closed.json() == unknown.json()
    assert site.ask("PUT", "/vault", key=key, json={"secret": "x"}).status_code == 404
    assert site.ask("PUT", "/wiki", key=key, json={"secret": "x"}).json()["user_id"] == f"key:{own}"
    assert site.ask("PUT", "/vault", user=own, json={"secret": "x"}).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "body", "named"),
    [
        ("POST", "", {"target": "tracker", "return_url": "http://127.0.0.1/elsewhere"}, "return_url"),
        ("PUT", "/wiki", {"secret": "s3cret\r\nX-Other: 1"}, "secret"),
        ("PUT", "/wiki", {"secret": ["s3cret"]}, "secret"),
        ("PUT", "/tracker", {"secret": "s3cret"}, "personal token"),
        ("POST", "/confirm", {}, "code"),
    ],
)
def test_bad_input_is_refused_by_name_and_is_not_repeated(site, own, method, path, body, named):
    answer = site.ask(method, path, user=own, json=body)
    assert answer.status_code == 422 and named in answer.text and "s3cret" not in answer.text


def test_a_key_that_acts_for_many_must_name_one(site):
    for answer in (site.ask("GET"), site.ask("POST", json={"target": "tracker"}), site.ask("DELETE", "/wiki")):
        assert refusal(answer) == (403, "user_required") and "X-User-Id" in answer.text


def test_only_an_admin_lists_and_removes_the_connections_of_others(site, own):
    app = site.reach.key(own, tenant=own, permissions=["*"])
    for user, target in (("ann", "wiki"), ("ann", "vault"), ("bob", "wiki")):
        site.ask("PUT", f"/{target}", key=app, user=user, json={"secret": "s3cret"}).raise_for_status()
    admin = site.reach.client(site.reach.admin_key)

    def found(**filters):
        return [(it["user_id"], it["target"]) for it in admin.connections(tenant=own, **filters).items]

    first = admin.connections(tenant=own, limit=2)
    assert "s3cret" not in first.model_dump_json() and len(first.items) == 2
    assert found(cursor=first.next_cursor) == found(user_id="bob") == [("bob", "wiki")]
    assert found(target="vault") == [("ann", "vault")]
    for method, path in (("GET", ""), ("DELETE", "/wiki")):
        assert site.ask(method, path, key=app, user="bob", params={"user_id": "ann"}).status_code == 403
    admin.disconnect("wiki", tenant=own, user_id="ann")
    assert found() == [("ann", "vault"), ("bob", "wiki")]
    admin.close()


def test_the_sdk_goes_from_a_refusal_to_a_call_as_the_user(site, own):
    with site.reach.client() as shared:
        ann = shared.as_user(own)
        with pytest.raises(ConnectionRequired) as refused:
            ann.call("issue_create")
        assert refused.value.connection == "tracker"
        assert f"account: {refused.value.connect_url}\n" in describe_error(refused.value.error)
        ann.confirm_connection(code_on(site.browser().get(ann.connect("tracker"))))
        ann.set_secret("wiki", "s3cret")
        assert ann.call("issue_create").ok and ann.call("page_read").ok
        ann.disconnect("tracker")
        assert [it["target"] for it in ann.connections().items] == ["wiki"]
    assert [hit.headers["Authorization"][:13] for hit in site.backend.hits("/issue_create")] == ["Bearer token-"]
    assert [hit.headers["Authorization"] for hit in site.backend.hits("/page_read")] == ["Bearer s3cret"]


def test_a_model_is_told_of_no_link_where_there_is_none():
    error = ErrorInfo(code="connection_required", message="It needs a JWT.", next="ask_human", connect_url=None)
    assert "link" not in describe_error(error)


@pytest.mark.slow
def test_the_commands_connect_list_and_disconnect(site, own):
    env = {**site.reach.env, "AGENT_REACH_API_KEY": site.reach.key(own)}

    def run(*words, typed=""):
        return subprocess.run([COMMAND, *words], env=env, input=typed, capture_output=True, text=True, timeout=120)

    assert "connect_url: http" in run("call", "page_read").stderr
    assert run("connect", "wiki").returncode == 1
    assert run("connect", "wiki", typed="s3cret\n").stdout == "Connected to wiki.\n"
    code = code_on(site.browser().get(run("connect", "tracker").stdout.strip()))
    assert run("connect", "tracker", "--code", code).stdout == "Connected to tracker.\n"
    assert run("disconnect", "tracker").returncode == 0
    assert [line.split()[1:4] for line in run("connections").stdout.splitlines()[1:]] == [
        [f"key:{own}", "wiki", "connected"]
    ]
    assert site.reach.call("page_read", key=env["AGENT_REACH_API_KEY"])["status"] == "succeeded"
    assert [hit.headers["Authorization"] for hit in site.backend.hits("/page_read")] == ["Bearer s3cret"]


def read_until(keyboard, text):
    shown = ""
    while text not in shown:
        assert select.select([keyboard], [], [], 60)[0], shown
        shown += os.read(keyboard, 4096).decode()
    return shown


@pytest.mark.slow
def test_at_a_terminal_connect_asks_for_the_code_or_the_secret(site, own):
    key = site.reach.key(own)
    env = {**site.reach.env, "AGENT_REACH_API_KEY": key}
    # What is typed before a prompt's last space is thrown away.
    for target, prompt in (("tracker", "shows one: "), ("wiki", "token: ")):
        keyboard, terminal = pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen([COMMAND, "connect", target], env=env, start_new_session=True, **ends):
            os.close(terminal)
            try:
                link = re.search(r"http\S+", read_until(keyboard, prompt))
                os.write(keyboard, f"{code_on(site.browser().get(link[0])) if link else 's3cret'}\n".encode())
                assert "s3cret" not in read_until(keyboard, f"Connected to {target}.")
            finally:
                os.close(keyboard)
    assert site.connected(key=key) == ["tracker", "wiki"]
