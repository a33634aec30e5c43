from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response

from app.api.dependencies import TheTelemetry, UnboundCaller

router = APIRouter(tags=["health"])


@router.get("/metrics", responses={200: {"content": {"text/plain": {}}}})
async def metrics(reader: UnboundCaller, telemetry: TheTelemetry) -> Response:
    """For Prometheus. Needs the role `admin` or the permission `metrics:read`."""
    return Response(await telemetry.scrape(reader), media_type=CONTENT_TYPE_PLAIN_0_0_4)
