"""Workflows that an earlier version began can be carried on by this one."""

import json
import re

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from app.runtime.connections import data_converter
from app.runtime.worker import WORKFLOWS
from core.base.vault import Vault
from core.messages.plan import Plan
from tests.histories.record import FOLDER, SCENARIOS, SECRET

NAMES = sorted({*SCENARIOS, *(path.stem for path in FOLDER.glob("*.json"))})


async def replay(name, workflows):
    recorded = json.loads((FOLDER / f"{name}.json").read_text())
    history = WorkflowHistory.from_json(recorded.pop("workflowId"), recorded)
    replayer = Replayer(
        workflows=workflows, data_converter=data_converter(Vault(SECRET)), workflow_runner=UnsandboxedWorkflowRunner()
    )
    await replayer.replay_workflow(history)


@pytest.mark.parametrize("name", NAMES)
async def test_a_recorded_history_replays(name):
    await replay(name, WORKFLOWS)


@workflow.defn(name="call")
class Changed:
    @workflow.run
    async def run(self, plan: Plan) -> None:
        await workflow.sleep(1)


async def test_a_changed_workflow_does_not():
    with pytest.raises(workflow.NondeterminismError):
        await replay("write", [Changed])


@pytest.mark.parametrize("name", NAMES)
def test_a_history_names_no_machine(name):
    assert not re.search(r"@|[.]py", (FOLDER / f"{name}.json").read_text())
