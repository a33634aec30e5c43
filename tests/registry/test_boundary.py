"""A team's part is only compiled here: nothing is sent to any address."""

import pytest

from app.registry.boundary import local_changes
from app.registry.ownership import compile_part, compile_whole, team_for
from core.auth.identity import Caller
from core.base.errors import Forbidden
from core.catalog.bundle import AdapterFile, Bundle
from core.catalog.problems import BrokenConfiguration
from core.registry.diff import Version
from tests.support.registry import files, version

ROOT = """
teams:
  - {name: pay, role: pay_dev, names: [pay.*], hosts: [pay.test], variables: [PAY_*, AGENT_*],
     folder: /secrets/pay, uses: [crm.find], callers: [pay-bot]}
targets:
  - {name: crm, url: "http://crm.test"}
  - {name: pay.admins, url: "http://crm.test"}
tools:
  - {name: crm.find, description: Finds., target: crm}
  - {name: crm.wipe, description: Wipes., target: crm}
  - {name: pay.audit, description: Audits., target: crm}
"""
OWN = "{name: pay.a, endpoint: 'http://pay.test/a'}"


def check(part, adapters=None, root=ROOT):
    old = version(root)
    return compile_part(old, old.catalog.teams[0], Bundle(files=files(part), adapters=adapters or {}))[1].require()


def target(keys):
    return f"targets: [{{name: pay.t, {keys}}}]"


def own_tool(keys):
    return f"tools: [{{name: pay.a, endpoint: 'http://pay.test/a', {keys}}}]"


def test_a_team_may_use_all_that_it_was_given(monkeypatch):
    monkeypatch.setenv("PAY_PASSWORD", "p@ss/#")
    catalog = check("""
targets:
  - {name: pay.api, url: "https://PAY.test:8443", health: /ping, tls: {ca_file: /secrets/pay/ca.pem},
     headers: {A: "${PAY_TOKEN}", B: "${file:/secrets/pay/token}"}}
  - {name: pay.env, url: "${PAY_URL}"}
  - {name: pay.db, type: sql, url: "postgresql://u:${PAY_PASSWORD}@pay.test/db?sslmode=require"}
tools: [{name: pay.a, owner: pay, target: pay.api, fallback: crm.find}]
chains:
  - {name: pay.c, steps: [{id: a, tool: crm.find}, {id: b, tool: pay.a}]}
  - {name: pay.d, steps: [{id: a, tool: pay.a}], unmasked: [steps.a.phone]}
policies: [{name: pay.limit, apply_to: [pay.a], quota: 5/day}]
routing: {rules: [{deny: [pay.c]}]}
schedules: [{name: pay.nightly, tool: pay.a, caller: pay-bot, every: 1d}]
""")
    assert sorted(catalog.tools) == ["crm.find", "crm.wipe", "pay.a", "pay.audit", "pay.c", "pay.d"]


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("tools: [{name: crm.new, endpoint: 'http://pay.test'}]", "the name 'crm.new'"),
        ("tools: [{name: pay.audit@2, endpoint: 'http://pay.test'}]", "add a version"),
        ("tools: [{name: pay.a, description: A., target: crm}]", "route to the target 'crm'"),
        ("tools: [{name: pay.a, description: A., target: pay.admins}]", "route to the target 'pay.admins'"),
        (own_tool("owner: crm"), "another owner"),
        (own_tool("fallback: crm.wipe"), "call 'crm.wipe'"),
        (own_tool("invalidates: [crm.find]"), "reaches further"),
        (own_tool("headers: {A: '${CRM_TOKEN}'}"), "variable CRM_TOKEN"),
        (own_tool('headers: {A: "\\x24{CRM_TOKEN}"}'), "variable CRM_TOKEN"),
        (own_tool("headers: {A: '${PAY_X:-$}{CRM_TOKEN}'}"), "variable CRM_TOKEN"),
        (own_tool("query: {a: '${CRM_TOKEN}'}"), "variable CRM_TOKEN"),
        (own_tool("health: '/ping?a=${CRM_TOKEN}'"), "variable CRM_TOKEN"),
        (own_tool("headers: {A: '${AGENT_REACH_SECRET_KEY}'}"), "variable AGENT_REACH_SECRET_KEY"),
        (own_tool("headers: {A: '${file:/secrets/pay/../crm/token}'}"), "may not read"),
        (own_tool("headers: {A: '${file:/secrets/payroll}'}"), "may not read"),
        (own_tool("tls: {cert_file: /secrets/crm/cert.pem}"), "only files in its"),
        (own_tool("headers: {host: crm.test}"), "header Host"),
        (own_tool("operation: {headers: {Host: crm.test}}"), "header Host"),
        (own_tool("parameters: {h: {in: header, name: Host}}"), "header Host"),
        (own_tool("parameters: {Host: {in: header}}"), "header Host"),
        (own_tool("follow_redirects: any_host"), "redirects"),
        (own_tool("health: 'http://crm.test/ping'"), "only its `hosts`"),
        (own_tool("oauth2: {token_url: 'http://crm.test', client_id: a, client_secret: b}"), "only its `hosts`"),
        (target("url: 'http://crm.test'"), "only its `hosts`"),
        (target("url: 'http://pay.test@crm.test'"), "only its `hosts`"),
        (target("url: 'http://crm.test\\@pay.test'"), "only its `hosts`"),
        (target("url: '${PAY_UNSET:-http://crm.test}'"), "only its `hosts`"),
        (target("type: redis_stream, url: 'unix:///run/some.sock'"), "may not open sockets"),
        (target("type: redis_stream, url: 'unix://pay.test/run/some.sock'"), "may not open sockets"),
        (target("url: 'http://crm.test:${PAY_UNSET:-80/any?}@pay.test'"), "only its `hosts`"),
        (own_tool("health: 'h${PAY_UNSET:-ttp:}//crm.test/a'"), "only its `hosts`"),
        (target("type: sql, url: 'postgresql://pay.test/db?host=crm.test'"), "only the options"),
        (target("type: sql, url: 'sqlite:////data/store.db'"), "open files"),
        (target("type: sql, url: '${PAY_UNSET:-sqlite:///store.db}'"), "open files"),
        (target("type: command"), "run programs"),
        (target("type: mcp, command: [env]"), "run programs"),
        (target("type: grpc, url: 'grpc://pay.test:1', descriptor_set: /secrets/crm/x"), "only files in its"),
        ("policies: [{name: pay.all, quota: 1/day}]", "'*' reaches further"),
        ("policies: [{name: pay.all, apply_to: [pay.*], quota: 1/day}]", "'pay.*' reaches further"),
        ("routing: {rules: [{allow: [crm.wipe]}]}", "reaches further"),
        ("routing: {mode: lexical}", "declare routing"),
        ("roles: {pay_dev: ['*']}", "declare roles"),
        ("teams: [{name: more, role: pay_dev, names: [crm.*]}]", "declare teams"),
        ("notifications: [{name: pay.hook, url: 'http://pay.test'}]", "declare notifications"),
        ("schedules: [{name: pay.s, tool: crm.find, caller: admin, every: 1d}]", "as default/admin"),
        ("schedules: [{name: pay.s, tool: crm.find, caller: pay-bot, tenant: b, every: 1d}]", "as b/pay-bot"),
        ("schedules: [{name: pay.s, tool: crm.wipe, caller: pay-bot, every: 1d}]", "call 'crm.wipe'"),
        ("chains: [{name: pay.c, steps: [{id: a, tool: crm.find, compensate: {tool: crm.wipe}}]}]", "call 'crm.wipe'"),
        ("chains: [{name: pay.c, steps: [{id: a, tool: crm.find}], unmasked: [steps.a.phone]}]", "`unmasked`"),
        (
            "chains: [{name: pay.c, steps: [{id: a, tool: pay.d}], unmasked: [steps.a.phone]},"
            " {name: pay.d, steps: [{id: a, tool: crm.find}]}]",
            "`unmasked`",
        ),
    ],
)
def test_a_team_reaches_nothing_of_others(part, cause):
    with pytest.raises(Forbidden) as refused:
        check(part)
    assert cause in refused.value.message
    assert refused.value.message.startswith("teams/pay/main.yaml:1: the team pay")


def test_a_team_cannot_declare_again_what_an_admin_has():
    with pytest.raises(BrokenConfiguration, match="declared twice"):
        check("tools: [{name: pay.audit, endpoint: 'http://pay.test'}]")


@pytest.mark.parametrize("tool", ["crm.find", "pay.audit"])
def test_a_team_cannot_put_an_adapter_before_anothers_tool(tool):
    with pytest.raises(Forbidden, match=f"what serves '{tool}'"):
        check(f"tools: [{OWN}]", {tool: AdapterFile(file="a.py", class_name="A", sha256="0")})


def test_a_role_counts_only_in_the_teams_tenant():
    catalog = version(ROOT).catalog
    assert team_for(catalog, Caller(id="a", roles=("pay_dev",)), None).name == "pay"
    with pytest.raises(Forbidden):
        team_for(catalog, Caller(id="a", tenant="other", roles=("pay_dev",)), "pay")


def test_teams_cannot_share_names():
    with pytest.raises(BrokenConfiguration, match="also among the names of the team a"):
        version("teams: [{name: a, role: a, names: [pay*]}, {name: b, role: b, names: [payroll.*]}]")


def test_a_teams_part_goes_with_its_team():
    root = version(ROOT)
    bundle, report = compile_part(root, root.catalog.teams[0], Bundle(files=files(f"tools: [{OWN}]")))
    old = Version(bundle, report.require())
    assert "pay.a" in compile_whole(old, root.bundle)[1].require().tools
    assert not compile_whole(old, Bundle(files=files("tools: []")))[1].require().tools


def test_a_new_command_line_on_an_old_target_is_a_local_change():
    def catalog(word, text="A."):
        entry = {"name": "run", "description": text, "target": "here", "operation": {"argv": ["echo", word]}}
        return version({"targets": [{"name": "here", "type": "command"}], "tools": [entry]}).catalog

    assert local_changes(catalog("a"), catalog("b")) == ["here"]
    assert local_changes(catalog("a"), catalog("a", "B.")) == []
