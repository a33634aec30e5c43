"""What discovery offers for a task, and why it leaves a tool out."""

from typing import Any

from fastapi import APIRouter, Response

from app.api.dependencies import TheExplainer, TheKeys, TheTools
from app.console.fields import read_json
from app.console.visit import TheVisit
from app.services.explain_discovery import DiscoveryExplainer, DiscoveryQuestion

router = APIRouter()

_MOST_SUGGESTED = 500


@router.get("/discover")
async def playground(visit: TheVisit, tools: TheTools, explainer: TheExplainer, keys: TheKeys) -> Response:
    answer = None
    if "task" in visit.query:
        with visit.trying():
            given: dict[str, Any] = {
                name: it for name, it in visit.query.items() if name in DiscoveryQuestion.model_fields
            }
            if user := given.get("user"):
                given["user"] = read_json("user", user) if user.startswith("{") else {"id": user}
            question = DiscoveryQuestion.model_validate(given)
            answer = await DiscoveryExplainer(tools, explainer).explain(visit.caller, question)
    agents = [key for key in await keys.all() if key.revoked_at is None] if visit.caller.is_admin else []
    return await visit.page("playground.html", answer=answer, agents=agents[:_MOST_SUGGESTED])
