"""A script: a chain whose steps are found by running its code."""

from pydantic import Field

from core.base.model import Frozen
from core.catalog.chains import Chain, Step

MAX_CODE_CHARS = 50_000
BUDGET_MS = 300_000

# The name under which a script that an agent submits is recorded, and by which policies, rules and switches name it.
INLINE_SCRIPT = "(script)"


class ScriptEntry(Frozen):
    code: str = Field(min_length=1, max_length=MAX_CODE_CHARS, description="Python. Its arguments are `input`.")
    tools: tuple[str, ...] = Field(default=(), description="Tools that it may call beside those that its code names.")


class Script(Chain):
    steps: tuple[Step, ...] = ()
    code: str
    # Those that are known before it runs. One in the configuration may call no other.
    tools: tuple[str, ...] = ()
    # Where its code first names each.
    lines: dict[str, int] = Field(default={}, exclude=True)
    dry_run: bool = False
