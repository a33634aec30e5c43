"""The gateway at `/reach/`, behind the nginx configuration that the manual gives."""

import html
import re
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import pytest

from agent_reach import ReachClient
from app.console.main import GUARDED
from app.embedded.ports import free_port
from tests.connections.accounts import ScriptedProvider, entry, personal
from tests.console.site import Person, catalog, hidden_fields, words
from tests.files import helpers as files
from tests.support.backend import Answer, Backend
from tests.support.chains import step
from tests.support.nginx import needs_nginx, nginx
from tests.support.reach import Reach
from tests.support.routes import fresh
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, needs_nginx]

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
PAGES = [route for module in GUARDED for route in module.router.routes if "GET" in route.methods]


@pytest.fixture(scope="module")
def site(tmp_path_factory, single_sign_on):
    port = free_port()
    public = f"http://127.0.0.1:{port}/reach"
    with Backend() as backend:
        tracker, wiki = ScriptedProvider(backend).target("tracker", backend), personal("wiki", backend)
        config = catalog(backend.url) | {"targets": [tracker, wiki]}
        config["tools"] += [*files.tools(backend), entry("issues", tracker), entry("pages", wiki)]
        config["policies"][0]["apply_to"].append("attach")
        config["notifications"] = [{"name": "desk", "url": f"{backend.url}/hook", "events": "approval.requested"}]
        with Reach(tmp_path_factory.mktemp("prefixed"), config, public_url=f"{public}/", **single_sign_on) as reach:
            key = reach.key("everything", roles=["admin", "finance"], permissions=["*"])
            yield SimpleNamespace(reach=reach, backend=backend, port=port, url=public, key=key)


@pytest.fixture(autouse=True, params=["", "/"], ids=["prefix kept", "prefix taken off"])
def proxy(site, tmp_path, request):
    locations = re.search(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)[1].replace("8900", str(site.reach.port))
    with nginx(tmp_path, site.port, locations.replace(f"{site.reach.port};", f"{site.reach.port}{request.param};", 1)):
        yield


@pytest.fixture
def browser(site):
    with closing(Person(site)) as person:
        yield person


def addresses_on(page):
    found = re.findall(r'\b(href|src|action|formaction)="([^"]*)"', page.text)
    return [(kind, page.url.join(html.unescape(address)).copy_with(fragment=None)) for kind, address in found]


def test_every_link_of_every_page_stays_under_the_prefix_and_leads_somewhere(site, browser):
    reach = site.reach
    site.backend.on("/notify", Answer(drop=True))
    reach.ended(reach.call("notify", fresh(), session_id="s-1"))
    reach.ended(reach.post("/v1/chains", {"steps": [step("look", "order")]}).json()["chain_id"])
    reach.call("attach", {"document": {"$file": files.uploaded(reach, b"%PDF-1.7")}}, session_id="s-1")
    browser.submit("sign-in", key=site.key)
    waiting = [httpx.URL(f"{site.url}/console{path}") for path in ("", "/calls/", "/discover?task=refund")]
    seen, alike = set(waiting), Counter()
    while waiting:
        page = browser.get(address := waiting.pop(0))
        assert page.status_code == 200, address
        for kind, link in addresses_on(page) if "html" in page.headers["content-type"] else ():
            assert str(link).startswith(f"{site.url}/"), f"{address} has {link}"
            route = next((it.path for it in PAGES if it.path_regex.match(link.path[len("/reach/console") :])), None)
            shape = (route or link.path, *link.params)
            if "action" not in kind and link not in seen and alike[shape] < 3:
                seen.add(link)
                alike[shape] += 1
                waiting.append(link)
    assert {route.path for route in PAGES} - {shape[0] for shape in alike} == set()
    assert {cookie.path for cookie in browser.cookies.jar} == {"/reach/console", "/reach/connect"}
    assert browser.get("static/console.css").headers["cache-control"] == "no-cache"
    left = browser.post("sign-out", data=hidden_fields(browser.get("")))
    assert left.url == f"{site.url}/console/sign-in"


@pytest.mark.parametrize("way", ["key", "provider"])
def test_a_notification_leads_through_either_sign_in_to_a_decision(site, browser, signs_in, way):
    call = site.reach.call("refund", fresh())["invocation_id"]
    link = eventually(lambda: [it.json["url"] for it in site.backend.hits("/hook") if call in it.json["id"]])[0]
    assert link == f"{site.url}/console/approvals/{call}"
    door = browser.get(link)
    if way == "key":
        page = browser.post(dict(addresses_on(door))["action"], data={**hidden_fields(door), "key": site.key})
    else:
        signs_in(sub="u-17", roles=["finance"])
        page = browser.get(next(address for _, address in addresses_on(door) if address.path.endswith("/oidc")))
    assert page.url == link
    assert browser.submit(link, decision="approve").url == link
    assert site.reach.ended(call)["status"] == "succeeded"


@pytest.mark.parametrize("wanted", ["/console/tools", "/reach/v1/keys", "/reach/console/../../other"])
def test_signing_in_leads_to_nothing_else_on_the_host(site, browser, wanted):
    assert browser.submit(f"sign-in?{urlencode({'next': wanted})}", key=site.key).url == f"{site.url}/console/"


def test_an_account_is_connected_by_its_link(site, browser, own):
    def back(hit):
        answer = urlencode({"code": "granted", "state": hit.query["state"]})
        return Answer(status=302, headers={"Location": f"{hit.query['redirect_uri']}?{answer}"})

    site.backend.on("/authorize", back)
    browser.submit("sign-in", key=(key := site.reach.key(own)))
    links = [site.reach.send(name, key=key).json()["error"]["connect_url"] for name in ("issues", "pages")]
    assert "Your account at tracker is connected" in words(browser.get(links[0]))
    form = browser.get(links[1])
    done = browser.post(dict(addresses_on(form))["action"], data={**hidden_fields(form), "secret": "mine"})
    assert "Your account at wiki is connected" in words(done)
    assert {browser.get(address).status_code for _, address in addresses_on(done)} == {200}


def test_the_api_mcp_its_metadata_and_a_files_link_work(site, browser):
    with ReachClient(base_url=site.url, api_key=site.key) as client:
        assert client.call("order").status == "succeeded"
    assert browser.get(f"{site.url}/openapi.json").json()["servers"] == [{"url": "/reach"}]
    site.backend.on("/fetch", files.download(files.PDF, "application/pdf"))
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "fetch", "arguments": {}}}
    refused = browser.post(f"{site.url}/mcp", json=asked)
    told = re.search(r'resource_metadata="([^"]*)"', refused.headers["www-authenticate"])[1]
    for address in (told, f"http://127.0.0.1:{site.port}/.well-known/oauth-protected-resource/reach/mcp"):
        assert browser.get(address).json()["resource"] == f"{site.url}/mcp"
    browser.headers.update({"Authorization": f"Bearer {site.key}", "Accept": "application/json, text/event-stream"})
    content = browser.post(f"{site.url}/mcp?wait_ms=50000", json=asked).json()["result"]["content"]
    assert browser.get(next(block["uri"] for block in content if "uri" in block)).content == files.PDF
    assert browser.get(f"{site.url}/v1/keys/").url == f"{site.url}/v1/keys"
