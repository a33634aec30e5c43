"""Timers call tools as named callers."""

import asyncio

import pytest

from core.catalog.schedules import Schedule
from tests.support.reach import Reach, tool
from tests.support.waiting import eventually


def config(backend, *schedules):
    return {
        "tools": [
            tool("sweep", backend.url + "/sweep", "POST"),
            tool("guarded", backend.url + "/guarded", "POST", permissions=["guarded:write"]),
        ],
        "chains": [
            {
                "name": "nightly",
                "description": "Sweeps.",
                "steps": [{"id": "a", "tool": "sweep", "arguments": {"by": "chain"}}],
            }
        ],
        "schedules": list(schedules),
    }


@pytest.mark.parametrize("cron", ["0 9 * * MON-FRI", "*/5 0-6,22 1 jan 0", "00 09 ? * 7", "@daily"])
def test_usual_cron_lines_are_taken(cron):
    assert Schedule(name="a", tool="t", caller="c", cron=cron).cron == cron


@pytest.mark.parametrize(
    "cron", ["0 25 * * *", "60 * * * *", "* * 0 * *", "*/0 * * * *", "* * * * funday", "9-3 * * * *", "* * *"]
)
def test_a_cron_line_that_could_never_run_is_refused(cron):
    with pytest.raises(ValueError, match="cron"):
        Schedule(name="a", tool="t", caller="c", cron=cron)


@pytest.mark.slow
async def test_schedules_run_under_their_callers_policies_survive_a_kill_and_follow_edits(tmp_path, backend):
    often = {"every": "2s", "caller": "timer", "catch_up_s": 10}
    tick = {"name": "tick", "tool": "sweep", "arguments": {"by": "tick"}, **often}
    others = [{"name": "chained", "tool": "nightly", **often}, {"name": "denied", "tool": "guarded", **often}]
    morning = {"name": "早报", "tool": "sweep", "caller": "timer", "cron": "0 9 29 2 *", "timezone": "Asia/Shanghai"}

    def runs(by):
        return [hit for hit in backend.hits("/sweep") if hit.json.get("by") == by]

    with Reach(tmp_path, config(backend)) as reach:
        reach.key("timer")
        reach.configure(config(backend, tick, morning, *others))
        eventually(lambda: runs("tick") and runs("chain"))
        refused = eventually(lambda: reach.get("/v1/calls", key=reach.admin_key, tool="guarded").json()["items"])
        assert (refused[0]["caller"], refused[0]["status"], backend.hits("/guarded")) == ("timer", "refused", [])

        reach.kill(children=True)
        reach.start()
        before = len(runs("tick"))
        eventually(lambda: len(runs("tick")) > before, seconds=120)
        ids = [hit.headers["X-Invocation-Id"] for hit in backend.hits()]
        assert len(ids) == len(set(ids))

        reach.configure(config(backend, {**morning, "cron": "30 8 29 2 *"}))
        temporal = await reach.temporal()
        async with asyncio.timeout(120):
            while True:
                listed = [entry.id async for entry in await temporal.list_schedules()]
                if len(listed) == 1:
                    soonest = (await temporal.get_schedule_handle(listed[0]).describe()).info.next_action_times[0]
                    if (soonest.hour, soonest.minute) == (0, 30):
                        break
                await asyncio.sleep(0.2)
        assert listed[0].endswith("/早报")
