"""The gateway's own entry in a client's list of servers."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from app.cli.common import DEFAULT_URL
from app.cli.import_list import Client
from core.openapi.document import listing, mapping

NAME = "agent-reach"


def gateway_url() -> str:
    return (os.environ.get("AGENT_REACH_PUBLIC_URL") or os.environ.get("AGENT_REACH_URL") or DEFAULT_URL).rstrip("/")


def is_gateway(key: str, entry: Any) -> bool:
    """Behind itself, the gateway would call itself."""
    entry = mapping(entry)
    line = " ".join(map(str, [entry.get("command"), *listing(entry.get("args"))]))
    url = str(entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl"))
    bases = {gateway_url(), os.environ.get("AGENT_REACH_URL") or DEFAULT_URL}
    own = "|".join(re.escape(base.rstrip("/").replace("//localhost", "//127.0.0.1")) for base in bases)
    return bool(
        key == NAME
        or re.search(rf"(?:^|[ /\\]){NAME}(?:\.exe)? mcp(?: |$)", line)
        or re.search(rf"(?:{own})/mcp/?(?:[? ]|$)", f"{url} {line}".replace("//localhost", "//127.0.0.1"))
    )


def entry_for(client: Client) -> dict[str, Any]:
    def over_http(key: str) -> dict[str, Any]:
        return {"url": f"{gateway_url()}/mcp", "headers": {"Authorization": f"Bearer {key}"}}

    if client == "claude-code":
        return {"mcpServers": {NAME: {"type": "http", **over_http("${AGENT_REACH_API_KEY}")}}}
    if client == "cursor":
        return {"mcpServers": {NAME: over_http("${env:AGENT_REACH_API_KEY}")}}
    if client == "claude":
        # Claude Desktop only starts programs, fills in no variables, and seldom has the user's PATH.
        program = shutil.which(NAME, path=Path(sys.executable).parent) or shutil.which(NAME) or NAME
        env = {"AGENT_REACH_URL": gateway_url(), "AGENT_REACH_API_KEY": "KEY"}
        return {"mcpServers": {NAME: {"command": program, "args": ["mcp"], "env": env}}}
    asked = {"type": "promptString", "id": f"{NAME}-key", "description": "Agent-Reach API key", "password": True}
    entry = {"inputs": [asked], "servers": {NAME: {"type": "http", **over_http(f"${{input:{NAME}-key}}")}}}
    return entry if client == "vscode" else {"mcp": entry}
