"""Runs the official conformance suite against the fixture server, alone or behind a gateway."""

import asyncio
import json
import tempfile
from pathlib import Path

import yaml

from tests.mcp.conformance.proxy import with_a_key
from tests.mcp.helpers import SdkServer, imported
from tests.support.node import node_22, node_folder, node_program

REVISIONS = ("2025-11-25", "2026-07-28")


def fixture_server(folder):
    return SdkServer(folder, "conformance/server.py")


def scenarios(revision):
    """Those that count. The suite runs others too, for information."""
    file = node_folder() / "node_modules/@modelcontextprotocol/conformance/requirements" / f"{revision}.yaml"
    return yaml.safe_load(file.read_text())["server"]


def import_fixtures(server, folder):
    return imported(Path(folder) / "out", "fixtures", "--prefix", "", "--url", server.url, sampling=True, roots=True)


def put_behind(reach, documents, revision):
    """Each revision has fixtures that work only in it, so the gateway must speak that one to the server too."""
    target = documents[0]["targets"][0] | ({"revision": 2026} if revision.startswith("2026") else {})
    reach.configure([{"targets": [target]}, *documents[1:]])


async def failures_through(reach, revision, only=None):
    async with with_a_key(reach.port, reach.agent_key) as url:
        return await failures(url, revision, only)


async def failures(url, revision, only=None):
    """For each scenario that did not pass, its checks that failed or warned."""
    choice = ("--scenario", only, "--spec-version", revision) if only else ("--requirements", revision)
    with tempfile.TemporaryDirectory() as folder:
        command = (node_22(), node_program("conformance"), "server", "--url", url, "--output-dir", folder, *choice)
        suite = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
        output = (await suite.communicate())[0].decode()
        found = {name: _faults(Path(folder), name, output) for name in ([only] if only else scenarios(revision))}
    return {name: faults for name, faults in found.items() if faults}


def _faults(folder, scenario, output):
    checks = [it for file in folder.glob(f"server-{scenario}-20*/checks.json") for it in json.loads(file.read_text())]
    faults = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    if faults or any(check["status"] == "SUCCESS" for check in checks):
        return faults
    return [{"id": scenario, "status": "FAILURE", "errorMessage": f"Nothing was checked: {checks or output[-500:]}"}]


def described(found, width=300):
    lines = []
    for scenario, faults in found.items():
        lines.append(scenario)
        for fault in faults:
            lines.append(f"  {fault['status']} {fault['id']}: {fault.get('errorMessage', '')[:width]}")
            if fault.get("details"):
                lines.append(f"    {json.dumps(fault['details'], ensure_ascii=False)[:width]}")
    return "\n".join(lines)
