import asyncio
import textwrap

import pytest

from activities.adapters.base import Dispatch
from activities.adapters.python import adapter as python
from activities.adapters.python.adapter import PythonAdapter
from agent_reach import NeverSent, OutcomeUnknown, Refused
from app.embedded.ports import free_port
from core.auth.identity import Caller, Subject
from core.catalog.targets import Target
from core.messages.call import Call
from tests.support.backend import Answer, Backend
from tests.support.waiting import eventually

HEAD = """\
import asyncio, datetime, decimal, pathlib, sys, time
from agent_reach import *

class ProbeAdapter(BaseAdapter):
    async def invoke(self, params, context):
        http = context.httpx_client
"""


@pytest.fixture
async def adapter(tmp_path):
    adapter = PythonAdapter(tmp_path)
    yield adapter
    await adapter.aclose()


@pytest.fixture
def write(tmp_path):
    return lambda body: (tmp_path / "probe.py").write_text(HEAD + textwrap.indent(textwrap.dedent(body), " " * 8))


@pytest.fixture
def send(adapter, backend):
    async def send(headers=None, idempotency="none", **arguments):
        subject = Subject(caller=Caller(id="help-agent"))
        dispatch = Dispatch(
            call=Call(invocation_id="c1", trace_id="t1", tool="probe", arguments=arguments, subject=subject),
            target=Target(name="shop", url=backend.url, headers=headers or {}),
            operation={},
            idempotency=idempotency,
            idempotency_key="k1",
            timeout_s=60,
            connect_timeout_s=30,
            headers={"X-Invocation-Id": "c1"},
        )
        return (await adapter.send(dispatch)).data

    return send


async def appears(path):
    async with asyncio.timeout(60):
        while not path.exists():
            await asyncio.sleep(0.01)


async def test_the_context_says_who_calls_and_the_result_becomes_plain_json(write, send, backend):
    write("""
        facts = (context.caller_id, context.target, context.target_url, context.idempotency_key)
        return {"facts": facts, "on": datetime.date(2026, 1, 2), "sum": decimal.Decimal("1.10"), "nan": float("nan")}
    """)
    assert await send() == {
        "facts": ["help-agent", "shop", backend.url, "k1"],
        "on": "2026-01-02",
        "sum": "1.10",
        "nan": None,
    }


async def test_blocking_code_stalls_no_other_call_of_the_same_adapter(write, send, tmp_path):
    # No call can end before all forty have begun.
    write("""
        folder = pathlib.Path(params["folder"])
        (folder / f"{params['n']}.begun").touch()
        deadline = time.monotonic() + 60
        while len(list(folder.glob("*.begun"))) < 40 and time.monotonic() < deadline:
            time.sleep(0.05)
        return len(list(folder.glob("*.begun")))
    """)
    assert await asyncio.gather(*(send(folder=str(tmp_path), n=n) for n in range(40))) == [40] * 40


async def test_requests_share_a_connection_carry_the_ids_and_no_cookie(write, send, backend):
    backend.on("/a", Answer(headers={"Set-Cookie": "session=1; Path=/"}))
    write("""
        first = await http.get(context.target_url + "/a")
        async with http.post("/b", json={"x": 1}) as second:
            third = await asyncio.create_task(http.get("/c"))
        async with http.stream("GET", "/d") as fourth:
            await fourth.aread()
        streams = [response.extensions["network_stream"] for response in (first, second, third, fourth)]
        return [stream.get_extra_info("client_addr")[1] for stream in streams]
    """)
    own_ports = await send() + await send()
    assert len(own_ports) == 8 and len(set(own_ports)) == 1
    assert {(hit.headers["X-Invocation-Id"], hit.headers["Cookie"]) for hit in backend.hits()} == {("c1", None)}


async def test_the_targets_headers_go_to_it_alone(write, send, backend):
    write("return (await http.get('/', follow_redirects=True)).json()")
    with Backend() as elsewhere:
        backend.on("/", Answer(status=302, headers={"Location": elsewhere.url}))
        await send(headers={"X-Token": "secret", "Accept": "text/csv"})
    assert (backend.hits()[0].headers["X-Token"], backend.hits()[0].headers["Accept"]) == ("secret", "text/csv")
    assert elsewhere.hits()[0].headers["X-Token"] is None


@pytest.mark.parametrize(
    ("body", "fault", "code"),
    [
        ("raise Refused('No stock.', code='sold_out')", Refused, "sold_out"),
        ("raise KeyError('hunter2')", OutcomeUnknown, "adapter_error"),
        ("sys.exit('hunter2')", OutcomeUnknown, "adapter_error"),
        ("async def leave(): sys.exit()\nawait asyncio.gather(leave())", OutcomeUnknown, "adapter_error"),
        ("raise asyncio.CancelledError", OutcomeUnknown, "adapter_error"),
        ("return object()", OutcomeUnknown, "adapter_error"),
        ("await http.post(params['down'])", NeverSent, "service_unavailable"),
        ("await http.post('/'); await http.post(params['down'])", OutcomeUnknown, "adapter_error"),
        ("await http.post('/', follow_redirects=True)", OutcomeUnknown, "adapter_error"),
    ],
)
async def test_a_fault_says_whether_anything_left_and_quotes_nothing(write, send, backend, body, fault, code):
    down = f"http://127.0.0.1:{free_port()}"
    backend.on("/", Answer(status=303, headers={"Location": down}))
    write(body)
    with pytest.raises(fault) as raised:
        await send(down=down)
    assert raised.value.code == code and "hunter2" not in raised.value.message


LEFT_BEHIND = """
async def tidy():
    try:
        await asyncio.sleep(600)
    finally:
        await http.post("/pay")
task = asyncio.create_task(tidy())
await http.post(params["down"])
"""
STREAMED = """
async def body():
    yield b"paid"
    await http.get(params["down"])
await http.post("/pay", content=body(), headers={"Content-Length": "4"})
"""
UNANSWERED = """
try:
    await http.post("/pay")
except Exception:
    raise Refused("The bank is closed.")
"""


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("await http.post('/pay'); await http.post(params['down'])", id="a later request"),
        pytest.param("await http.post('/pay', follow_redirects=True)", id="a redirect"),
        pytest.param("await http.post('/pay'); raise NeverSent('The mail server is down.')", id="its own word"),
        pytest.param(LEFT_BEHIND, id="a task left behind"),
        pytest.param(STREAMED, id="a streamed body"),
        pytest.param(UNANSWERED, id="a refusal with no answer"),
    ],
)
async def test_a_write_that_left_is_not_passed_off_as_never_sent_or_refused(write, send, backend, body):
    down = f"http://127.0.0.1:{free_port()}"
    backend.on("/pay", Answer(status=303, headers={"Location": down}, drop=body == UNANSWERED))
    write(body)
    with pytest.raises(OutcomeUnknown):
        await send(down=down)
    assert len(await asyncio.to_thread(eventually, lambda: backend.hits("/pay"))) == 1


@pytest.mark.parametrize(
    ("body", "idempotency", "fault", "methods"),
    [
        ("await http.post(params['down'])", "none", NeverSent, []),
        ("await http.get('/'); raise NeverSent('Not yet.')", "none", NeverSent, ["GET"]),
        ("await http.post('/'); raise Refused('Closed.')", "none", Refused, ["POST"]),
        ("await http.post('/'); raise NeverSent('Not yet.')", "query_safe", NeverSent, ["POST"]),
    ],
)
async def test_a_fault_stands_if_no_request_speaks_against_it(write, send, backend, body, idempotency, fault, methods):
    backend.on("/", Answer(status=409))
    write(body)
    with pytest.raises(fault):
        await send(idempotency=idempotency, down=f"http://127.0.0.1:{free_port()}")
    assert [hit.method for hit in backend.hits()] == methods


async def test_a_write_on_a_connection_that_drops_is_sent_once(write, send, backend):
    backend.on("/", Answer(), Answer(drop=True))
    write("await http.put('/')")
    await send()
    with pytest.raises(OutcomeUnknown):
        await send()
    assert len(backend.hits()) == 2


async def test_code_that_blocks_past_its_attempt_sends_nothing_and_its_threads_are_bounded(
    write, send, backend, tmp_path, monkeypatch
):
    monkeypatch.setattr(python, "MAX_THREADS_A_TOOL", 1)
    write("""
        folder = pathlib.Path(params["folder"])
        (folder / "begun").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
        try:
            await http.post("/")
        finally:
            (folder / "ended").touch()
    """)
    call = asyncio.create_task(send(folder=str(tmp_path)))
    await appears(tmp_path / "begun")
    call.cancel()
    await asyncio.wait([call])
    with pytest.raises(NeverSent, match="still running"):
        await send()
    (tmp_path / "go").touch()
    await appears(tmp_path / "ended")
    assert backend.hits() == []


async def test_an_edit_is_served_after_a_reload_and_a_broken_one_is_not(write, send, adapter):
    for body, expected in [("return 1", 1), ("return 2", 2), ("return (", 2)]:
        write(body)
        await adapter.reload()
        assert await send() == expected
