from fastapi import APIRouter

from app.api.dependencies import CurrentCaller, CurrentOrigin, TheGateway
from app.services.explain import ExplainRequest, Explanation

router = APIRouter(prefix="/v1/explain", tags=["explain"])


@router.post("")
async def explain(
    body: ExplainRequest, caller: CurrentCaller, origin: CurrentOrigin, gateway: TheGateway
) -> Explanation:
    """What would become of a call. Nothing is sent, charged or recorded."""
    asked = body.model_copy(update={"headers": {**origin.headers, **body.headers}})
    return await gateway.explainer.explain(caller, asked)
