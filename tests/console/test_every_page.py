"""Every page, in both themes: axe-core finds nothing serious, and Tab reaches all that can be used.

A new page fails here until it is listed.
"""

import pytest

from app.console.main import GUARDED
from tests.console.site import catalog, propose
from tests.console.workshop import asking, half_undone, retried, workshop
from tests.support.backend import Answer
from tests.support.browser import chromium, window
from tests.support.node import AXE, node_folder
from tests.support.routes import fresh

pytestmark = pytest.mark.slow

DOWNLOADS = {"/export", "/files/{file_id}"}
SERIOUS = """async (rules) => {
  const found = await axe.run({ preload: false, resultTypes: ["violations"], ...(rules && { runOnly: rules }) });
  return found.violations.filter((it) => ["serious", "critical"].includes(it.impact))
    .flatMap((it) => it.nodes.slice(0, 3).map((node) => `${node.html.slice(0, 120)} ${node.failureSummary}`));
}"""
# Gives the number of controls, and from then on strikes off each that gets the focus and shows it.
WATCH_FOCUS = """() => {
  const controls = document.querySelectorAll("a[href], button, input, select, textarea, summary, [tabindex='0']");
  window.unreached = new Set([...controls].filter((it) => it.checkVisibility() && !it.disabled));
  const isMarked = (control) => getComputedStyle(control).outlineStyle !== "none";
  addEventListener("focusin", ({ target }) => isMarked(target) && unreached.delete(target));
  return unreached.size;
}"""
UNREACHED = "[...unreached].filter((it) => it.isConnected).map((it) => it.outerHTML.slice(0, 120))"


@pytest.fixture(scope="module")
def full(gateway, shop):
    """The key of someone who sees everything, and the address of each page with something on it."""
    shop.on("/notify", Answer(drop=True))
    with workshop(gateway, shop) as lab:
        key = gateway.key("everyone", tenant="pages", roles=["admin", "finance"], permissions=["*"])
        agent = gateway.key("agent", tenant="pages", permissions=["user:assert"])
        gateway.post("/v1/discover", {"task": "how many are in stock", "session_id": "s-lab"}, key=agent)
        call, chain = retried(gateway, lab.backend, agent), half_undone(gateway, agent)
        lost = gateway.ended(gateway.call("notify", fresh(), key=agent), key=agent)["invocation_id"]
        held = gateway.call("refund", {"amount": 900}, key=agent, session_id="s-lab", user={"id": "ann"})[
            "invocation_id"
        ]
        question, change = asking(gateway, key), propose(gateway, catalog(shop.url), "Fewer tools")
        code = {"code": 'print(await call("stock", {}))\nawait call("charge", {})\nawait call("deliver", {})'}
        script = gateway.ended(gateway.post("/v1/scripts", code, key=key).json(), key=key)["invocation_id"]
        paths = [
            *("", f"approvals/{held}", f"approvals/{change}", "connections", "overview", "versions", "versions/1"),
            *(
                "tools",
                "tools/ship",
                "tools/put",
                "discover?task=look+up+an+order&tool=slow&max_tools=2",
                "session?id=s-lab",
            ),
            *("calls?tenant=pages", "chains?tenant=pages", f"chains/{chain}", "calls/missing", "no-such-page"),
            *(f"calls/{it}" for it in (call, lost, question, script)),
        ]
        lab.key, lab.paths = key, [f"/console/{path}" for path in paths]
        lab.link = gateway.post("/v1/connections", {"target": "wiki"}, key=gateway.finance_key).json()["connect_url"]
        yield lab
        for waiting in (held, question, change):
            gateway.post(f"/v1/calls/{waiting}/cancel", key=gateway.admin_key)


def tour(page, full):
    """Stops at each page, and at those that only a form leads to. Each form is sent by keyboard."""

    def type_in(selector, text):
        page.locator(selector).fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page.goto(full.link)
    yield "connect"
    type_in("[name=secret]", "a-token")
    yield "the code"
    page.goto("/connect/spent")
    yield "a spent link"
    page.goto("/console/sign-in")
    yield "sign-in"
    type_in("[name=key]", full.key)
    for path in full.paths:
        page.goto(path)
        yield path
    page.goto("/console/tools/profile")
    page.locator("[name='argument.age']").fill("old")
    type_in("[name='argument.name']", "Ann")
    yield "a form with an error"
    for _ in range(2):
        page.goto("/console/tools/profile")
        type_in("[name='argument.name']", "Ann")
    yield "a write that was sent before"


def test_every_page_is_listed(full):
    routes = [route for module in GUARDED for route in module.router.routes if "GET" in route.methods]
    paths = [path.removeprefix("/console").partition("?")[0] for path in full.paths]
    assert {route.path for route in routes if not any(map(route.path_regex.match, paths))} == DOWNLOADS


def test_axe_finds_nothing_serious_in_either_theme_and_tab_reaches_every_control(gateway, full):
    axe, faults = (node_folder([AXE]) / "node_modules" / "axe-core" / "axe.min.js").read_text(), {}
    with chromium() as browser, window(browser, gateway.url, color_scheme="light") as page:
        for name in tour(page, full):
            page.evaluate("document.querySelectorAll('main details').forEach((it) => (it.open = true))")
            page.evaluate(axe)
            found = page.evaluate(SERIOUS, None)
            # The themes differ only in their colours.
            page.emulate_media(color_scheme="dark")
            found += [f"dark: {it}" for it in page.evaluate(SERIOUS, ["color-contrast", "link-in-text-block"])]
            page.emulate_media(color_scheme="light")
            page.evaluate("document.querySelectorAll('details').forEach((it) => (it.open = true))")
            # A few more: the focus may begin anywhere, and passes through the browser's own controls.
            for _ in range(page.evaluate(WATCH_FOCUS) + 4):
                page.keyboard.press("Tab")
            if found := found + [f"Tab misses {it}" for it in page.evaluate(UNREACHED)]:
                faults[name] = found
    assert not faults, "\n".join(f"{name}: {it}" for name, found in faults.items() for it in found)
