from fastapi import APIRouter

from app.api.dependencies import CurrentCaller, CurrentOrigin, TheExplainer, TheTools
from app.services.explain import ExplainRequest, Explanation
from app.services.explain_discovery import DiscoveryExplainer, DiscoveryExplanation, DiscoveryQuestion

router = APIRouter(prefix="/v1/explain", tags=["explain"])


@router.post("")
async def explain(
    body: ExplainRequest, caller: CurrentCaller, origin: CurrentOrigin, explainer: TheExplainer
) -> Explanation:
    """What would become of a call. Nothing is sent, charged or recorded."""
    asked = body.model_copy(update={"headers": {**origin.headers, **body.headers}})
    return await explainer.explain(caller, asked)


@router.post("/discovery")
async def explain_discovery(
    body: DiscoveryQuestion, caller: CurrentCaller, explainer: TheExplainer, tools: TheTools
) -> DiscoveryExplanation:
    """What a caller would be offered for a task, and why other tools are left out. Nothing is recorded or learnt."""
    return await DiscoveryExplainer(tools, explainer).explain(caller, body)
