import re

import pytest

from app.console.main import GUARDED
from tests.console.site import hidden_fields, words
from tests.support.routes import fresh

pytestmark = pytest.mark.slow

ROUTES = [
    (method, re.sub(r"{.*}", "x", route.path)[1:])
    for module in GUARDED
    for route in module.router.routes
    for method in route.methods
]


def test_every_page_and_form_needs_a_sign_in_and_a_bearer_key_is_none(person, gateway):
    stranger = person()
    stranger.headers["Authorization"] = f"Bearer {gateway.admin_key}"
    assert {stranger.request(method, path).url.path for method, path in ROUTES} == {"/console/sign-in"}


def test_the_cookie_is_not_the_key_and_is_kept_from_scripts_and_other_sites(person, gateway):
    answer = person().submit("sign-in", key=f" {gateway.agent_key}\n")
    cookie = answer.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Path=/console" in cookie
    assert gateway.agent_key not in cookie + answer.text + gateway.log.read_text()


def test_behind_a_tls_proxy_the_cookie_is_for_https_only(person):
    assert "Secure" in person().get("sign-in", headers={"X-Forwarded-Proto": "https"}).headers["set-cookie"]


def test_a_wrong_key_is_told_so_and_not_repeated(person):
    answer = person().submit("sign-in", key="ar_mistyped")
    assert answer.status_code == 401 and "unknown or revoked" in answer.text and "mistyped" not in answer.text


def test_revoking_the_key_ends_the_sign_in_at_once(person, gateway):
    leaver = person(gateway.key("revoked"))
    assert leaver.signed_in
    gateway.request("DELETE", "/v1/keys/revoked", key=gateway.admin_key).raise_for_status()
    assert not leaver.signed_in


def test_signing_out_ends_it_for_a_copy_of_the_cookie_too(person, gateway):
    owner, copy = person(gateway.agent_key), person()
    copy.cookies.update(owner.cookies)
    assert copy.signed_in
    owner.post("sign-out", data=hidden_fields(owner.get("")))
    assert not copy.signed_in


def test_no_form_is_taken_without_this_browsers_token_or_from_another_site(person, gateway):
    approver, other = person(gateway.finance_key), person(gateway.finance_key)
    call = gateway.call("refund", fresh())["invocation_id"]
    own, theirs = (hidden_fields(it.get("")) for it in (approver, other))
    for path in ("sign-out", f"approvals/{call}", *(path for method, path in ROUTES if method == "POST")):
        for token, site in (({}, "same-origin"), (theirs, "same-origin"), ({"csrf": "é"}, "none"), (own, "same-site")):
            answer = approver.post(path, data={**token, "decision": "approve"}, headers={"Sec-Fetch-Site": site})
            assert answer.status_code == 403 and "came from another site" in answer.text
    assert gateway.get(f"/v1/calls/{call}").json()["status"] == "pending_approval"
    assert person().post("sign-in", data={"key": gateway.agent_key}).status_code == 403


@pytest.mark.parametrize("wanted", ["//elsewhere.invalid", "/v1/keys", "/console/../v1/keys", "/console/\r\nX: y"])
def test_signing_in_never_leads_out_of_the_console(person, gateway, wanted):
    answer = person(gateway.agent_key).get("sign-in", params={"next": wanted}, follow_redirects=False)
    assert answer.headers["location"] == "/console/"


@pytest.mark.parametrize("path", ["sign-in", "no-such-page", "static/console.js"])
def test_every_answer_has_the_strict_policy(person, path):
    policy = person().get(path).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_the_provider_signs_an_approver_in_and_the_link_still_leads_to_its_item(person, gateway, signs_in):
    signs_in(sub="u-17", name="Ann Lee", roles=["finance"])
    path, approver = f"approvals/{gateway.call('refund', fresh())['invocation_id']}", person()
    button = re.search(r'href="(/console/oidc[^"]*)"', approver.get(path).text)[1]
    assert approver.get(gateway.url + button).url.path == f"/console/{path}"
    assert "approved Ann Lee" in words(approver.submit(path, decision="approve"))
    gateway.ended(path.partition("/")[2])


@pytest.mark.parametrize("claims", [{"nonce": "another"}, {"aud": "another-client"}, {"exp": 1}])
def test_a_token_that_is_not_for_this_sign_in_is_refused(person, signs_in, claims):
    signs_in(**claims)
    visitor = person()
    assert visitor.get("oidc").status_code == 401 and not visitor.signed_in


def test_a_sign_in_cannot_be_finished_in_another_browser(person, signs_in):
    signs_in()
    first, second = person(), person()
    there = first.get("oidc", follow_redirects=False).headers["location"]
    back = first.get(there, follow_redirects=False).headers["location"]
    second.get("oidc", follow_redirects=False)
    assert second.get(back).status_code == 401 and not second.signed_in
    assert first.get(back).url.path == "/console/"
