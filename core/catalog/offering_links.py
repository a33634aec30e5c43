"""Marks the entries that are prompts, resources or completion, and refuses those that callers could not tell apart."""

from core.catalog.kinds.mcp import McpOperation
from core.catalog.linking import Linker
from core.catalog.offerings import prefix_of, prompt_name


def link_offerings(linker: Linker) -> None:
    prompts: dict[str, str] = {}
    prefixes: dict[str, str] = {}
    for name, operations in linker.operations.items():
        kinds = {it.kind if isinstance(it, McpOperation) else "tool" for it in operations}
        if kinds <= {"tool"}:
            continue
        route, place, error = linker.routes[name], linker.declared["tools"][name].place, linker.findings.error
        if len(kinds) > 1 or route.python or len({prefix_of(leg) for leg in route.legs}) > 1:
            error(place, f"every route of '{name}' must make the same request of MCP targets with one 'uri_prefix'")
            continue
        linker.tools[name] = tool = linker.tools[name].model_copy(update={"kind": kinds.pop()})
        if name in linker.hidden or tool.state == "retired":
            continue
        if tool.kind == "prompt" and (other := prompts.setdefault(prompt_name(route), name)) != name:
            error(place, f"'{name}' and '{other}' are both the prompt '{prompt_name(route)}'; change one's --prefix")
        if tool.kind == "resources/read":
            prefix = prefix_of(route.legs[0])
            for taken, other in prefixes.items():
                if taken == prefix or (taken and prefix and (taken.startswith(prefix) or prefix.startswith(taken))):
                    fix = "import one with a --prefix, or give its target a 'uri_prefix' of its own"
                    error(place, f"the resources of '{name}' and '{other}' could have the same URI; {fix}")
            prefixes[prefix] = name
