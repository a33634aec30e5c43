from fastapi import APIRouter

from app.api.dependencies import CurrentCaller, CurrentOrigin, TheExplainer
from app.services.explain import ExplainRequest, Explanation

router = APIRouter(prefix="/v1/explain", tags=["explain"])


@router.post("")
async def explain(
    body: ExplainRequest, caller: CurrentCaller, origin: CurrentOrigin, explainer: TheExplainer
) -> Explanation:
    """What would become of a call. Nothing is sent, charged or recorded."""
    asked = body.model_copy(update={"headers": {**origin.headers, **body.headers}})
    return await explainer.explain(caller, asked)
