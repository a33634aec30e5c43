"""A store or a backup that a release made opens whole, and the calls in it keep their promise."""

import json
import re
import shutil
from collections import Counter
from contextlib import ExitStack

import pytest
from sqlalchemy import select

from core.base.settings import Settings
from core.messages.plan import Plan
from core.store import calls, tables
from core.store.opening import open_store, open_vault
from tests.released import shop, stores
from tests.released.contents import texts
from tests.released.release import FOLDER, FORMATS, SECRET, recorded
from tests.support.postgres import postgres_server
from tests.support.reach import Reach
from tests.support.routes import let_strays_arrive

pytestmark = pytest.mark.parametrize("format", FORMATS)

STATUSES = {"succeeded", "failed", "refused", "rejected", "expired", "cancelled", "outcome_unknown"}
STATUSES |= {"running", "pending_approval"}


def losses(old, new, path=""):
    """Where `new` lacks or changes something of `old`. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, it in old.items():
            yield from losses(it, new[name], f"{path}.{name}") if name in new else [f"{path}.{name} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{path}[{index}]")
    elif old != new:
        yield f"{path} is {new!r:.200}, not {old!r:.200}"


def timeless(answer):
    """Without what depends on the moment of asking."""
    if isinstance(answer, list):
        return list(map(timeless, answer))
    if not isinstance(answer, dict):
        return answer
    # A version's diff names the callers of the last seven days.
    moving = {"callers"}
    if answer.get("status") in ("running", "pending_approval"):
        moving |= {"expires_at", "duration_ms"}
    return {name: timeless(it) for name, it in answer.items() if name not in moving}


class Served:
    """The current gateway on what a release stored, with the keys and the names of that recording."""

    def __init__(self, format, folder, backend, **settings):
        about = recorded(format, "release")
        self.keys, self.ids = about["keys"], about["calls"]
        self.reach = _Keyless(folder, env=shop.open_shop(backend), review=True, **stores.KEEP_ALL, **settings)
        self.reach.admin_key, self.reach.agent_key = self.keys["admin"], self.keys["agent"]

    def approve(self, name, by="approver"):
        self.reach.post(
            f"/v1/approvals/{self.ids[name]}", {"decision": "approve"}, key=self.keys[by]
        ).raise_for_status()

    def ending(self, name):
        return self.reach.ended(self.ids[name], key=self.keys["admin"])["status"]


class _Keyless(Reach):
    async def _first_keys(self):
        """The recording has its keys, and a restore needs an empty folder."""
        return None, None


def test_the_recording_has_a_row_in_every_state_and_every_table(format):
    with stores.recorded_store(format) as store:
        rows = stores.rows_by_table(store)
    assert {row["status"] for row in rows["calls"]} == STATUSES
    assert [table for table, found in rows.items() if not found] == []


def test_the_recording_names_no_machine(format):
    local = re.compile(r"/(tmp|home|root|work|var|usr|Users)/|site-packages|\d@[a-z0-9]|https?://[\w.-]+|\.py\b")
    found = [(name, it) for name, it in texts(FOLDER / format) if not name.endswith("modules.json")]
    assert any(shop.PHONE in it for _, it in found), "only a decrypted payload has it"
    named = {match[0] for _, it in found for match in local.finditer(it)}
    assert named <= {"http://127.0.0.1"}


async def test_every_row_reads_and_every_sealed_plan_opens_whole(format, tmp_path):
    with stores.recorded_store(format) as store:
        before = {row["id"]: row for row in stores.rows_by_table(store)["calls"]}
        stores.copy_to_folder(store, tmp_path / "data")
    settings = Settings(data=tmp_path / "data", secret_key=SECRET)
    async with open_store(settings) as store:
        vault = await open_vault(store, settings)
        rows = await store.read(lambda connection: calls.rows_of(connection, select(tables.calls)))
    assert {row.id: (row.status, row.sends) for row in rows} == {
        id: (row["status"], row["sends"]) for id, row in before.items()
    }
    assert all(row.plan for row in rows if row.is_open)
    for row in (row for row in rows if before[row.id]["plan"]):
        opened = Plan.model_validate_json(vault.unseal(row.plan)).model_dump(mode="json")
        sealed = json.loads(vault.unseal(before[row.id]["plan"]))
        # Nothing runs by these, and a release empties them in the plan of any tool but its own.
        sealed["tool"] = {
            name: it for name, it in sealed["tool"].items() if name not in ("description", "input_schema")
        }
        assert list(losses(sealed, opened, row.tool)) == []


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_gateway_answers_as_the_release_did_and_its_approvals_go_on(format, database, tmp_path, backend):
    with ExitStack() as stack:
        store, settings = stack.enter_context(stores.recorded_store(format)), {"secret_key": SECRET}
        # Or the sweep would take the running calls up while they are being read.
        store.execute("UPDATE calls SET started = 1")
        if database == "sqlite":
            stores.copy_to_folder(store, tmp_path / "data")
        else:
            settings["db_dsn"] = stack.enter_context(postgres_server())()
            stores.copy_to_postgres(store, settings["db_dsn"])
        served = Served(format, tmp_path, backend, **settings)
        # Any command migrates the store, and a migration may set deadlines.
        served.reach.cli("keys", "list").check_returncode()
        stores.postpone(served.reach)
        reach = stack.enter_context(served.reach)

        lost = []
        for asked, answer in recorded(format, "answers").items():
            by, path = asked.split()
            now = reach.get(path, key=served.keys[by]).json()
            if path == "/v1/approvals":
                # The release gave them by age, not by urgency.
                now["items"].sort(key=lambda it: it["invocation_id"])
            lost += losses(timeless(answer), now, path)
        assert lost == []

        assert reach.get("/v1/tools", key=served.keys["revoked"]).status_code == 401
        assert "Being mended" in reach.send("retired").text
        again = reach.call("pay", {"case": "write", "phone": shop.PHONE}, idempotency_key="k1")
        assert (again["invocation_id"], again["replayed"]) == (served.ids["write"], True)
        assert (
            reach.call("single", {"case": "claimed", "amount": 1}, wait_ms=0)["invocation_id"] == served.ids["claimed"]
        )
        resolved = reach.post(f"/v1/calls/{served.ids['unknown']}/resolve", {"outcome": "failed"}, key=reach.admin_key)
        assert resolved.json()["status"] == "failed"
        for name, by in (("pending", "approver"), ("half_approved", "treasurer"), ("change_request", "reviewer")):
            served.approve(name, by)
            assert served.ending(name) == "succeeded", name
    assert shop.writes(backend) == [
        ("refund", {"case": "pending", "phone": shop.PHONE}),
        ("wire", {"case": "half_approved"}),
    ]


@pytest.mark.slow
def test_calls_left_open_past_their_deadlines_and_without_workflows_all_end_and_none_is_sent_again(
    format, tmp_path, backend
):
    with stores.recorded_store(format) as store:
        # The other deadlines, and those inside the plans, passed minutes after the recording.
        store.execute("UPDATE calls SET deadline = accepted_at WHERE tool = '(publish)' AND ended_at IS NULL")
        left_open = {row["id"] for row in stores.rows_by_table(store)["calls"] if row["ended_at"] is None}
        stores.copy_to_folder(store, tmp_path / "data")
    served = Served(format, tmp_path, backend, secret_key=SECRET)
    names = {id: name for name, id in served.ids.items()}
    with served.reach as reach:
        endings = {names.get(id, id): reach.ended(id, key=reach.admin_key)["status"] for id in left_open}
        let_strays_arrive()
    assert {endings[name] for name in ("pending", "half_approved", "change_request", "waiting_chain.then")} == {
        "expired"
    }
    assert (endings["claimed"], endings["task"], endings["unsent"]) == ("outcome_unknown", "outcome_unknown", "failed")
    # It was approved and never sent, so it may still run.
    ran = [("single", {"case": "waiting_for_slot", "amount": 900})] * (endings["waiting_for_slot"] == "succeeded")
    undone = [("release", {"id": "H1", "case": "waiting_chain"})] * (endings["waiting_chain"] == "failed")
    assert sorted(shop.writes(backend), key=lambda write: write[0]) == undone + ran


@pytest.mark.slow
def test_a_backup_is_restored_and_served(format, tmp_path, backend):
    served = Served(format, tmp_path, backend)
    reach, ids = served.reach, served.ids
    restored = reach.cli("restore", shutil.copy(FOLDER / format / "backup.zip", tmp_path), "--json")
    assert restored.returncode == 0, restored.stderr
    held = {it["invocation_id"] for it in json.loads(restored.stdout)["held"]}
    assert held >= {ids[name] for name in ("claimed", "unsent", "task", "waiting_for_slot", "waiting_chain")}
    stores.postpone(reach)
    answers = recorded(format, "answers")
    with reach:
        for path in ("/v1/keys", "/v1/switches", "/v1/registry/export", f"/v1/calls/{ids['write']}/record"):
            assert list(losses(answers[f"admin {path}"], reach.get(path, key=reach.admin_key).json())) == []
        was = {it["invocation_id"]: it["status"] for it in answers["admin /v1/calls"]["items"]}
        now = {it["invocation_id"]: it["status"] for it in reach.get("/v1/calls", key=reach.admin_key).json()["items"]}
        assert now == was | dict.fromkeys(held, "outcome_unknown")
        for name in ("pending", "waiting_chain.then"):
            served.approve(name)
            assert served.ending(name) == "succeeded"
        let_strays_arrive()
    assert Counter(arguments["case"] for _, arguments in shop.writes(backend)) == {"pending": 1, "waiting_chain": 1}
