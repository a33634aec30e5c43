from fastapi import APIRouter
from pydantic import Field

from app.api.dependencies import CurrentAdmin, TheLiveCatalog, TheSwitches
from core.auth.switches import Switch, SwitchKind
from core.base.errors import UnknownTool
from core.base.model import Frozen
from core.base.paging import Page
from core.calls.requests import Comment, Label
from core.catalog.scripts import INLINE_SCRIPT

router = APIRouter(prefix="/v1/switches", tags=["switches"])


class Flip(Frozen):
    kind: SwitchKind
    name: Label = Field(description="A caller is named `tenant/caller`, or `caller` in the default tenant.")
    enabled: bool
    reason: Comment = Field(default="", description="Told to those who are refused.")


@router.get("")
async def list_switches(_: CurrentAdmin, switches: TheSwitches) -> Page[Switch]:
    """What is switched off."""
    await switches.refresh()
    return Page[Switch](items=list(switches.off.values()))


@router.post("")
async def flip_switch(body: Flip, admin: CurrentAdmin, live: TheLiveCatalog, switches: TheSwitches) -> Page[Switch]:
    # A mistyped name must not look like a tool that is safely off.
    if body.kind == "tool" and not body.enabled and body.name not in (INLINE_SCRIPT, *live.current.tools):
        raise UnknownTool(f"There is no tool named {body.name}.")
    await switches.set(**dict(body), actor=admin.id)
    return Page[Switch](items=list(switches.off.values()))
