"""A script's code, as those see it who read its record, or decide on one of its calls."""

import asyncio
from typing import Any

from pydantic import Field
from sqlalchemy import Connection

from app.services.read_access import reader_masks
from core.auth.identity import Caller
from core.base.model import Frozen
from core.catalog.catalog import Catalog
from core.chains.outline import Outline
from core.scripts.access import masked_code
from core.store import calls
from core.store.calls import CallRow
from core.store.database import Store


class ScriptView(Frozen):
    invocation_id: str = Field(description="The script's.")
    code: str | None = Field(description="Masked. Null once retention has removed it.")
    line: int | None = Field(description="The line that asked for this call; null for the script itself.")


async def script_of(store: Store, catalog: Catalog, reader: Caller, row: CallRow, *known: Any) -> ScriptView | None:
    """The script that `row` is or, failing that, the nearest above it. What is masked in `known` is so in the code."""

    def look(connection: Connection) -> tuple[CallRow, str] | None:
        at: CallRow | None = row
        below = ""
        while at and not at.is_script:
            below = at.id
            at = calls.find(connection, at.parent_id) if at.parent_id else None
        return (at, below) if at else None

    if not (row.is_script or row.parent_id) or (found := await store.read(look)) is None:
        return None
    script, below = found
    outline = Outline.model_validate(script.outline)
    code = (outline.script and outline.script.code) or (script.arguments or {}).get("code")
    if code and (masks := reader_masks(catalog, reader, script)):
        code = await asyncio.to_thread(masked_code, code, masks, *known)
    step = below.removeprefix(f"{script.id}.").partition("-")[0]
    return ScriptView(invocation_id=script.id, code=code, line=outline.steps[int(step)].line if below else None)
