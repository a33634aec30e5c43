from fastapi import APIRouter

from app.api.dependencies import CurrentCaller, Cursor, Limit, TheTools
from app.services.tools import ToolView
from core.base.paging import Page

router = APIRouter(prefix="/v1/tools", tags=["tools"])


@router.get("")
async def list_tools(
    caller: CurrentCaller, tools: TheTools, cursor: Cursor = None, limit: Limit = 100
) -> Page[ToolView]:
    return tools.list(caller, cursor=cursor, limit=limit)


@router.get("/{name:path}")
async def get_tool(name: str, caller: CurrentCaller, tools: TheTools) -> ToolView:
    return tools.get(caller, name)
