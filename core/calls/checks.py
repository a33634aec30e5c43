"""Whether a caller may make a call. Asked at admission, and again after a wait for approval."""

from difflib import get_close_matches

from core.auth.identity import Caller, Subject
from core.auth.keys import Keys
from core.auth.switches import Switches
from core.base.errors import ToolRetired, Unauthenticated, UnknownTool
from core.catalog.catalog import Catalog
from core.catalog.majors import split_major
from core.catalog.offerings import only_tools
from core.catalog.scripts import INLINE_SCRIPT
from core.catalog.tools import Tool
from core.messages.call import Call
from core.policy.access import authorize, subject_for, visible_tools
from core.registry.pins import versions_of
from core.registry.requests import PUBLISH
from core.scripts.access import govern

# Past this many tools, looking for a near name would cost more than a refusal should.
_MOST_TO_SUGGEST_FROM = 500


def find_tool(catalog: Catalog, subject: Subject, name: str) -> Tool:
    tool = catalog.tools.get(name)
    if tool is None:
        visible = only_tools(catalog, visible_tools(catalog, subject, frozenset()))
        family, major = split_major(name)
        if others := [it for it in versions_of(catalog, family) if it in visible]:
            served = " or ".join(f"{it} (version {catalog.tools[it].version})" for it in others)
            if major is None:
                raise UnknownTool(f"{name} needs a version. Call {served}, or pin one.")
            raise ToolRetired(f"Version {major} of {family} is not served. Use {served}, and change your pin if any.")
        near = get_close_matches(name, visible, n=1) if len(visible) <= _MOST_TO_SUGGEST_FROM else []
        advice = f"Did you mean {near[0]}?" if near else "Use discovery to find one."
        raise UnknownTool(f"There is no tool named {name}. {advice}")
    if tool.state == "retired":
        raise ToolRetired(f"{name} is retired." + (f" Use {tool.successor} instead." if tool.successor else ""))
    return tool


def deprecation(tool: Tool) -> tuple[str, ...]:
    if tool.state != "deprecated":
        return ()
    when = f" and will be retired on {tool.sunset}" if tool.sunset else ""
    return (f"{tool.name} is deprecated{when}." + (f" Use {tool.successor} instead." if tool.successor else ""),)


async def check_again(call: Call, catalog: Catalog, keys: Keys, switches: Switches) -> None:
    """Raise the refusal that this call would meet if it were made now."""
    caller = await check_credential(call, keys)
    await switches.refresh()
    switches.check(caller, call.tool)
    # It is in no catalog, and the registry checks it again itself.
    if call.tool == PUBLISH:
        return
    subject = subject_for(catalog, caller, call.stated_user)
    if call.tool == INLINE_SCRIPT:
        govern(catalog, subject, call.arguments)
    else:
        authorize(catalog, subject, find_tool(catalog, subject, call.tool), call.arguments)


async def check_credential(call: Call, keys: Keys) -> Caller:
    """Its caller as it stands now. A caller outlives the rotation of its key, and then has the new key's rights."""
    caller = call.subject.caller
    if caller.key_id is None:
        return caller
    current = await keys.caller_with_key(caller.key_id) or await keys.caller_named(caller.id, caller.tenant)
    if current is None:
        raise Unauthenticated("The key that made this call has been revoked, and its caller has no other.")
    return current if caller.bound_user is None else current.model_copy(update={"bound_user": caller.bound_user})
