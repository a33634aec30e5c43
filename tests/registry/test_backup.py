import asyncio
import json
import stat
import threading

import pytest

from app.registry.backup import restore_backup, write_backup
from core.base.errors import SetupError
from core.base.settings import Settings
from core.store.opening import open_store, open_vault
from tests.support.backend import Answer
from tests.support.chains import step
from tests.support.reach import Reach, tool
from tests.support.registry import publish
from tests.support.waiting import eventually


@pytest.mark.slow
def test_a_restored_folder_has_the_same_keys_versions_audit_and_approvals_and_repeats_no_write(tmp_path, backend):
    release, archive = threading.Event(), tmp_path / "reach.zip"
    backend.on("/slow", Answer(until=release))
    patient = {"timeout_ms": 200_000, "budget_ms": 300_000}
    config = {
        "tools": [
            tool(name, f"{backend.url}/{name}", "POST", **patient) for name in ("done", "slow", "later", "refund")
        ]
        + [tool("keyed", f"{backend.url}/slow", "POST", idempotency="idempotency_key", **patient)],
        "policies": [{"name": "eyes", "apply_to": ["refund"], "requires_approval": True}],
    }
    config["tools"].append({"name": "echo", "type": "command", "argv": ["echo", "hello"]})

    def state(reach):
        paths = {"keys": "/v1/keys", "versions": "/v1/registry/versions", "files": "/v1/registry/export"}
        found = {name: reach.get(path, key=first.admin_key).json() for name, path in paths.items()}
        found["approvals"] = [
            (it["invocation_id"], it["arguments"], it["expires_at"])
            for it in reach.get("/v1/approvals", key=approver).json()["items"]
        ]
        found["calls"] = [it["invocation_id"] for it in reach.get("/v1/calls", key=first.admin_key).json()["items"]]
        return found | {"done": reach.get("/v1/calls", key=first.admin_key, tool="done").json()}

    with Reach(tmp_path / "first", allow_commands=True) as first:
        approver = first.key("approver", roles=["approver"])
        publish(first, {"tools": []})
        publish(first, config, message="The shop")
        done = first.ended(first.call("done", idempotency_key="k1"))
        waiting = first.call("refund", {"amount": 5})
        held = [first.call(name, wait_ms=0)["invocation_id"] for name in ("slow", "keyed")]
        for name in ("slow", "refund"):
            chain = {"steps": [step("a", name), step("b", "later", "a")], "wait_ms": 0, "budget_ms": 300_000}
            held.append(first.post("/v1/chains", chain).json()["chain_id"])
        eventually(lambda: len(backend.hits("/slow")) == 3 and len(state(first)["approvals"]) == 2)
        before = state(first)
        assert first.cli("backup", archive).returncode == 0
        release.set()
        eventually(lambda: backend.hits("/later"))
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600

    second = Reach(tmp_path / "second")
    second.data.rename(tmp_path / "unused")
    restored = json.loads(second.cli("restore", archive, "--json").stdout)
    assert ({it["invocation_id"] for it in restored["held"]} >= set(held), len(restored["held"])) == (True, 5)
    assert sorted(path.name for path in second.data.iterdir()) == ["run", "secret.key", "store.db"], "no old workflow"
    backend.reset()
    second.agent_key = first.agent_key
    with second:
        assert state(second) == before
        assert second.call("done", idempotency_key="k1") == done | {"replayed": True}
        assert "hello" in str(second.ended(second.call("echo"))["data"])
        for call_id in held:
            result = second.get(f"/v1/calls/{call_id}").json()
            assert (result["status"], result["needs_human_confirmation"]) == ("outcome_unknown", True)
        assert second.call("slow", wait_ms=0)["invocation_id"] == held[0], "a resend joins the held write"

        for approval in second.get("/v1/approvals", key=approver).json()["items"]:
            assert "may have been approved and run" in approval["warnings"][0]
            second.post(f"/v1/approvals/{approval['invocation_id']}", {"decision": "approve"}, key=approver)
            assert second.ended(approval)["status"] == "succeeded"
        settled = second.post(f"/v1/calls/{held[0]}/resolve", {"outcome": "succeeded"}, key=first.admin_key)
        assert settled.json()["status"] == "succeeded"
    assert [(hit.path, hit.headers["X-Invocation-Id"] == waiting["invocation_id"]) for hit in backend.hits()] == [
        ("/refund", True),
        ("/refund", False),
    ]


async def a_store(settings):
    async with open_store(settings) as store:
        return (await open_vault(store, settings)).digest()


async def test_a_secret_that_is_only_in_a_variable_is_needed_and_included(tmp_path):
    settings = Settings(data=tmp_path / "old", secret_key="a secret of some length")
    digest = await a_store(settings)
    with pytest.raises(SetupError, match="AGENT_REACH_SECRET_KEY"):
        write_backup(Settings(data=settings.data), tmp_path / "a.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["old"]

    await asyncio.to_thread(write_backup, settings, tmp_path / "a.zip")
    await restore_backup(Settings(data=tmp_path / "new"), tmp_path / "a.zip")

    assert await a_store(Settings(data=tmp_path / "new")) == digest


async def test_nothing_is_overwritten_and_a_damaged_archive_leaves_no_store(tmp_path):
    old, new, archive = Settings(data=tmp_path / "old"), Settings(data=tmp_path / "new"), tmp_path / "a.zip"
    await a_store(old)
    write_backup(old, archive)
    for settings, cause in ((old, "exists"), (new, "no data folder"), (Settings(db_dsn="postgres://x"), "own tools")):
        with pytest.raises(SetupError, match=cause):
            write_backup(settings, archive)
    with pytest.raises(SetupError, match="not empty"):
        await restore_backup(old, archive)

    whole = archive.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:500] + bytes(50) + whole[550:], b""):
        archive.write_bytes(damaged)
        with pytest.raises(SetupError, match="damaged"):
            await restore_backup(new, archive)
        assert [path.name for path in new.data.iterdir()] == ["run"]
