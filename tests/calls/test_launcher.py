from temporalio.service import RPCError, RPCStatusCode

from app.runtime.launcher import Launcher
from core.calls.progress import Progress


async def test_one_missed_health_check_holds_up_no_start_and_two_do(reach, own, monkeypatch):
    progress = Progress(None, "", 1)
    launcher = Launcher(await reach.temporal(), own, None, progress)

    async def cancelled(**_):
        raise RPCError("operation was canceled", RPCStatusCode.CANCELLED, b"")

    monkeypatch.setattr(launcher.client.service_client, "check_health", cancelled)
    started = []
    for miss in (1, 2):
        await launcher.check_temporal()
        started.append((progress.temporal_up, await launcher.start_once("schedule", "none", f"{own}-{miss}")))
    assert started == [(True, True), (False, False)]
    await launcher.client.get_workflow_handle(f"{own}-1").terminate()
