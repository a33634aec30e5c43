"""A chain as a graph to look at."""

import re
from itertools import pairwise

import networkx as nx
from pydantic import Field

from agent_reach import Status
from core.base.model import Frozen
from core.chains.report import ChainResult, Run


class Node(Frozen):
    id: str
    tool: str
    status: str
    invocation_id: str | None = Field(description="Its call; for a `for_each`, the first.")
    duration_ms: int
    retries: int
    target: str | None
    trim_ratio: float | None = Field(description="The size of its result after trimming, over the size before.")
    items: int | None = None
    compensation: str | None = Field(default=None, description="How the call to undo it ended.")
    critical: bool = Field(default=False, description="On the path that took longest.")

    def lines(self) -> list[str]:
        """What a picture says under the step's name."""
        state = [self.status.replace("_", " ")]
        if self.invocation_id:
            state.append(f"{self.duration_ms} ms" if self.duration_ms < 10_000 else f"{self.duration_ms // 1000} s")
        if self.compensation:
            state.append("undone" if self.compensation == Status.SUCCEEDED else f"undo {self.compensation}")
        detail = [
            f"{self.retries} {'retry' if self.retries == 1 else 'retries'}" if self.invocation_id else "",
            "" if self.trim_ratio is None else f"trimmed to {self.trim_ratio:.0%}",
        ]
        tool = self.tool if self.items is None else f"{self.items} × {self.tool}"
        return [tool, " · ".join(state), " · ".join(filter(None, detail)), f"at {self.target}" if self.target else ""]


class Edge(Frozen):
    source: str = Field(alias="from")
    target: str = Field(alias="to")
    critical: bool = False


class Topology(Frozen):
    chain_id: str
    status: str
    nodes: list[Node]
    edges: list[Edge]
    critical_path: list[str]


def topology_of(run: Run, result: ChainResult) -> Topology:
    nodes = {step.id: _node(run, result, index) for index, step in enumerate(run.outline.steps)}
    pairs = [(needed, step.id) for step in run.outline.steps for needed in step.needs]
    # Each edge weighs as much as the step it leads to, and every step is led to from a common start.
    graph: nx.DiGraph[str] = nx.DiGraph()
    for source, target in (*pairs, *(("", name) for name in nodes)):
        graph.add_edge(source, target, weight=nodes[target].duration_ms + 0.5 * bool(nodes[target].invocation_id))
    path = [name for name in nx.dag_longest_path(graph) if name]
    return Topology(
        chain_id=result.chain_id,
        status=result.status,
        nodes=[node.model_copy(update={"critical": name in path}) for name, node in nodes.items()],
        edges=[Edge.model_validate({"from": a, "to": b, "critical": (a, b) in pairwise(path)}) for a, b in pairs],
        critical_path=path,
    )


def _node(run: Run, result: ChainResult, index: int) -> Node:
    step, rows = run.outline.steps[index], run.rows(index)
    trims = [row.trim for row in rows if row.trim]
    before = sum(trim["bytes_before"] for trim in trims)
    undos = [undo.answer().status for slot in run.slots(index) if (undo := run.row(slot, undo=True))]
    return Node(
        id=step.id,
        tool=step.tool,
        status=result.steps[step.id].status,
        invocation_id=rows[0].id if rows else None,
        duration_ms=result.steps[step.id].duration_ms,
        retries=sum(max(0, len(row.attempts) - 1) for row in rows),
        target=", ".join(sorted({row.target for row in rows if row.target})) or None,
        trim_ratio=round(sum(trim["bytes_after"] for trim in trims) / before, 4) if before else None,
        items=run.outline.items.get(step.id),
        compensation=min(undos, key=lambda status: status == Status.SUCCEEDED, default=None),
    )


def as_mermaid(topology: Topology) -> str:
    names = {node.id: f"s{index}" for index, node in enumerate(topology.nodes)}
    lines = ["flowchart TD"]
    for node in topology.nodes:
        label = "<br/>".join(_mermaid_text(line) for line in (node.id, *node.lines()) if line)
        lines.append(f'    {names[node.id]}["{label}"]{":::critical" if node.critical else ""}')
    lines += [f"    {names[e.source]} {'==>' if e.critical else '-->'} {names[e.target]}" for e in topology.edges]
    return "\n".join([*lines, "    classDef critical stroke:#6d28d9,stroke-width:3px", ""])


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^\w .,·×()-]", lambda character: f"#{ord(character[0])};", text)
