import html
import re

import pytest

from tests.connections.fronts import back_to_the_gateway, code_on, site  # noqa: F401
from tests.console.site import MARKUP, hidden_fields, words

# ruff: noqa: F811


def test_a_browser_that_is_signed_in_as_the_user_is_connected_at_once(site, own):
    key = site.reach.key(own)
    page = site.browser(key).get(site.link(key=key))
    assert "Your account at tracker is connected" in words(page) and not code_on(page)
    assert site.connected(key=key) == ["tracker"]


@pytest.mark.parametrize("opener", ["a stranger", "another user", "a namesake in another tenant", "signed out"])
def test_any_other_browser_gets_a_code_that_only_the_links_user_can_confirm(site, own, opener):
    key = site.reach.key(own)
    other = site.reach.key(own, tenant=own) if "tenant" in opener else site.reach.key(f"{own}-other")
    browser = site.browser({"a stranger": None, "signed out": key}.get(opener, other))
    if opener == "signed out":
        browser.post("sign-out", data=hidden_fields(browser.get("")))
    page = browser.get(site.link(key=key))
    assert "never give them this code" in words(page) and own in words(page)
    assert site.confirm(code_on(page), key=other).status_code == 404
    assert site.connected(key=key) == site.connected(key=other) == []
    assert site.confirm(code_on(page), key=key).json()["status"] == "connected"
    assert site.confirm(code_on(page), key=key).status_code == 404


def test_a_return_url_gets_the_code_unless_the_browser_has_proved_its_user(site, own):
    key = site.reach.key(own)
    for browser in (site.browser(), site.browser(key)):
        browser.get(site.link(key=key, return_url=site.return_url))
    unproved, proved = site.backend.hits("/back")
    assert proved.query == {"tab": "2"} and unproved.query["tab"] == "2"
    assert site.confirm(unproved.query["code"], key=key).status_code == 200


def test_a_sign_in_that_another_browser_began_connects_nothing(site, own):
    key = site.reach.key(own)
    thief = site.browser()
    at_provider = thief.get(site.link(key=key), follow_redirects=False).headers["location"]
    callback = thief.get(at_provider, follow_redirects=False).headers["location"]
    assert site.browser(key).get(callback).status_code == 410
    assert site.connected(key=key) == [] and site.backend.hits("/token") == []


def test_two_links_can_be_followed_side_by_side_in_one_browser(site, own):
    browser = site.browser()
    begun = [browser.get(site.link(user=own), follow_redirects=False).headers["location"] for _ in range(2)]
    assert all(code_on(browser.get(address)) for address in begun)


def test_a_link_works_once_and_a_preview_does_not_spend_it(site, own):
    link, browser = site.link(user=own), site.browser()
    assert browser.head(link).status_code == 200
    for headers in ({"User-Agent": "Slackbot-LinkExpanding 1.0"}, {"Sec-Purpose": "prefetch"}):
        assert 'href="?open"' in browser.get(link, headers=headers).text
    assert code_on(browser.get(f"{link}?open", headers={"User-Agent": "A phone made by Cubot"}))
    for dead in (link, link[:-4], f"{site.reach.url}/connect/callback"):
        page = browser.get(dead)
        assert page.status_code == 410 and "it will give you a new link" in words(page)
    assert "此链接已失效" in browser.get(link, headers={"Accept-Language": "zh-CN"}).text


def test_a_user_who_declines_is_told_what_to_do(site, own):
    site.backend.on("/authorize", lambda hit: back_to_the_gateway(hit, error="access_denied", error_description=MARKUP))
    page = site.browser().get(site.link(user=own))
    assert page.status_code == 400 and "Nothing was connected" in words(page) and "<img src=x" not in page.text
    assert site.connected(user=own) == []


def test_a_secrets_form_can_be_corrected_and_is_taken_from_no_other_site_or_browser(site, own):
    browser, address = site.browser(), f"{site.reach.url}/connect/callback"
    form = {**hidden_fields(browser.get(site.link("wiki", user=own))), "secret": "s3cret"}
    assert browser.post(address, data=form, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert site.browser().post(address, data=form).status_code == 410
    again = browser.post(address, data={**form, "secret": "s3cret\nmore"})
    assert again.status_code == 422 and "s3cret" not in again.text
    page = browser.post(address, data={**hidden_fields(again), "secret": "s3cret"})
    assert site.connected(user=own) == []
    assert site.confirm(code_on(page), user=own).json()["target"] == "wiki"


def test_no_link_or_code_reaches_a_log_a_cache_or_a_referer(site, own):
    link, browser = site.link(user=own), site.browser()
    page = browser.get(link)
    for answer in (page.history[0], page, browser.get(link)):
        assert (answer.headers["referrer-policy"], answer.headers["cache-control"]) == ("no-referrer", "no-store")
        assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
    site.confirm(code_on(page), user=own).raise_for_status()
    log = site.reach.log.read_text()
    assert [it for it in (link.rpartition("/")[2], page.url.params["code"], code_on(page)) if it in log] == []


def test_a_person_adds_confirms_and_removes_connections_in_the_console(site, own):
    key = site.reach.key(own)
    person = site.browser(key)
    assert re.findall(r'data-target="(\w+)"', person.get("connections").text) == ["tracker", "wiki"]
    assert "s3cret" not in person.submit("connections", do="secret", target="wiki", secret="s3cret").text
    link = person.submit("connections", do="link", target="tracker").headers["refresh"].partition("url=")[2]
    code = code_on(site.browser().get(link))
    assert person.submit("connections", do="confirm", code="WRONG").status_code == 404
    person.submit("connections", do="confirm", code=code.lower())
    assert site.connected(key=key) == ["tracker", "wiki"]
    assert person.post("connections", data={"do": "remove", "target": "wiki"}).status_code == 403
    person.submit("connections", do="remove", target="wiki")
    assert site.connected(key=key) == ["tracker"]


def test_in_the_console_only_an_admin_sees_and_removes_everyones(site, own):
    site.ask("PUT", "/wiki", user=own, json={"secret": "s3cret"})
    admin, other = site.browser(site.reach.admin_key), site.browser(site.reach.key(f"other-{own[:5]}"))
    path, whose = f"connections?user_id={own}", {"tenant": "default", "user_id": own, "target": "wiki"}
    assert own in words(admin.get(path)) and own not in words(other.get(path))
    assert other.submit(path, do="remove", **whose).status_code == 403
    assert "Nothing matches" in words(admin.submit(path, do="remove", **whose))
    assert "no connections of its own" in words(site.browser(site.reach.agent_key).get("connections"))


def test_trying_a_tool_shows_the_link_that_it_needs(site, own):
    person = site.browser(site.reach.key(own))
    refused = person.submit("tools/issue_create", json="{}")
    assert refused.status_code == 403 and site.backend.hits("/issue_create") == []
    person.get(html.unescape(re.search(r'id="connect" href="([^"]+)"', refused.text)[1]))
    assert "/console/calls/" in person.submit("tools/issue_create", json="{}").url.path
