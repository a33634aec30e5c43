"""A whole document as the documents of manifests."""

import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from core.base.errors import InvalidConfiguration
from core.base.variables import REFERENCE
from core.catalog.kinds.http_styles import is_json_type
from core.catalog.writer import check_import_name, fault_in
from core.openapi.arguments import Arguments
from core.openapi.document import Document, Node, Unsupported, mapping, prose
from core.openapi.endpoints import Endpoint, endpoints_of, inputs_of, names_of
from core.openapi.links import add_prerequisites
from core.openapi.outlines import outline_of
from core.openapi.replies import reply_headers, reply_limits
from core.openapi.schemas import Schemas
from core.openapi.security import Access, Security, UnsupportedScheme, key_headers
from core.openapi.servers import base_url_of
from core.openapi.standalone import Standalone
from core.openapi.user_auth import scope_of

MAX_DESCRIPTION = 1000
# Characters of referenced schemas: for the whole import, and the least and the most for one tool.
SCHEMA_BUDGET, MIN_TOOL_BUDGET, MAX_TOOL_BUDGET = 6_000_000, 4_000, 64_000


@dataclass(frozen=True)
class ImportOptions:
    name: str
    base_url: str | None = None
    tags: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    auth: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    permissions: tuple[str, ...] = ()
    query: dict[str, str] = field(default_factory=dict)
    user_auth: bool = False

    def selects(self, endpoint: Endpoint) -> bool:
        tags, path = {tag.casefold() for tag in endpoint.tags}, endpoint.path
        return (
            (not self.tags or any(tag.casefold() in tags for tag in self.tags))
            and (not self.methods or endpoint.method in map(str.upper, self.methods))
            and (
                not self.paths
                or any(fnmatchcase(path, it) or fnmatchcase(path, f"{it.rstrip('/')}/*") for it in self.paths)
            )
        )


@dataclass
class Imported:
    # Each tool's document, under its first tag.
    groups: dict[str, list[Node]] = field(default_factory=dict)
    targets: list[Node] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # The operation, and the reason.
    skipped: list[tuple[str, str]] = field(default_factory=list)
    filtered_out: int = 0
    notes: set[str] = field(default_factory=set)
    # A tool that does less than its operation, and the reason.
    limited: list[tuple[str, str]] = field(default_factory=list)
    # What each tool shows.
    access: dict[str, Access] = field(default_factory=dict)
    # Those of the skipped operations whose security scheme is the reason.
    locked_out: list[str] = field(default_factory=list)
    # The document's schemes that the gateway can use, the best first.
    schemes: list[str] = field(default_factory=list)
    # Those of them whose token only a person's sign-in gives.
    sign_ins: set[str] = field(default_factory=set)

    @property
    def tools(self) -> list[Node]:
        return [tool for group in self.groups.values() for tool in group]

    def files(self) -> dict[str, list[Node]]:
        return {**self.groups, "targets": [{"targets": self.targets}, *self.groups.get("targets", ())]}


def import_document(document: Document, options: ImportOptions) -> Imported:
    check_import_name(options.name)
    try:
        return _Importer(document, options).run()
    except Unsupported as error:
        raise InvalidConfiguration(f"The document cannot be imported: {error}.") from error


class _Importer:
    def __init__(self, document: Document, options: ImportOptions) -> None:
        self.document, self.options = document, options
        self.imported = Imported()
        self.security = Security(document, options.name, options.auth)
        self.inputs = Schemas(document, self.imported.notes, for_requests=True)
        self.results = Schemas(document, set(), for_requests=False)
        self.credentials = key_headers(document) | set(map(str.lower, options.headers))
        self.shortened = 0

    def run(self) -> Imported:
        imported = self.imported
        imported.schemes = self.security.usable
        imported.sign_ins = set(filter(self.security.signs_in, imported.schemes))
        endpoints = endpoints_of(self.document, imported.skipped)
        selected = [pair for pair in zip(names_of(endpoints), endpoints, strict=True) if self.options.selects(pair[1])]
        imported.filtered_out = len(endpoints) - len(selected)
        budget = min(MAX_TOOL_BUDGET, max(MIN_TOOL_BUDGET, SCHEMA_BUDGET // (len(selected) or 1)))
        standalone = Standalone(self.inputs, budget)
        served: list[tuple[Node, str, Access]] = []
        made: list[tuple[Endpoint, Node]] = []
        as_user = self.options.user_auth
        scheme = self.security.scheme_for_users([endpoint for _, endpoint in selected]) if as_user else None
        for name, endpoint in selected:
            url = base_url_of(self.document, endpoint, self.options.base_url)
            try:
                access = (
                    self.security.user_access(endpoint, url, scheme) if as_user else self.security.access(endpoint, url)
                )
                access.query |= self.options.query
                tool = self._tool(name, endpoint, access, standalone)
            except (Unsupported, RecursionError) as error:
                reason = "its schemas are nested too deeply" if isinstance(error, RecursionError) else str(error)
                imported.skipped.append((str(endpoint), reason))
                imported.locked_out += [str(endpoint)] if isinstance(error, UnsupportedScheme) else []
                continue
            served.append((tool, url, access))
            made.append((endpoint, tool))
            imported.access[tool["capability"]] = access
            imported.variables |= access.variables
            imported.groups.setdefault(tool.get("category", "tools"), []).append(tool)
        if as_user:
            self._finish_user_auth([access for *_, access in served])
        self._assign_targets(served)
        add_prerequisites(self.document, made)
        if self.shortened:
            imported.notes.add(f"the deepest parts of {self.shortened} large input schemas accept any value")
        return imported

    def _tool(self, name: str, endpoint: Endpoint, access: Access, standalone: Standalone) -> Node:
        if endpoint.method == "TRACE":
            raise Unsupported("TRACE echoes the request, with its credentials")
        parameters, body = inputs_of(self.document, endpoint)
        fixed = {("header", header.lower()) for header in self.options.headers}
        arguments = Arguments(self.inputs, endpoint)
        arguments.add(parameters, body, access.fills | fixed | {("query", it.lower()) for it in self.options.query})
        if not access.schemes and not fixed and any(it["name"].lower() == "authorization" for it in parameters):
            self.imported.notes.add("some operations take an Authorization header; supply it with --header")
        input_schema, is_whole = standalone.of(arguments.input_schema())
        capability = f"{self.options.name}_{name}"
        keys = {
            "capability": capability,
            "description": _description(name, endpoint),
            "category": next(iter(endpoint.tags), None),
            "tags": list(dict.fromkeys([self.options.name, *endpoint.tags])),
            "permissions": list(self.options.permissions),
            "state": "deprecated" if endpoint.operation.get("deprecated") is True else None,
            "idempotency": "query_safe" if endpoint.method in ("GET", "HEAD", "OPTIONS") else "none",
            "target": self.options.name,
            "operation": arguments.operation() | ({"query": access.query} if access.query else {}),
            "input_schema": input_schema,
            "output_schema": self._output_schema(endpoint),
            "reply_headers": reply_headers(self.document, endpoint, self.credentials),
        }
        tool = {key: value for key, value in keys.items() if value}
        if fault := fault_in(tool):
            raise Unsupported(fault)
        self.shortened += not is_whole
        limits = [*arguments.limits, *reply_limits(self.document, endpoint)]
        self.imported.limited += [(capability, limit) for limit in limits]
        return tool

    def _output_schema(self, endpoint: Endpoint) -> Node | None:
        """Only an outline: enough to choose `fields_preserved`, or to write a chain or a script."""
        responses = mapping(endpoint.operation.get("responses"))
        try:
            response = self.document.resolve(responses.get(min((it for it in responses if it[:1] == "2"), default="")))
        except Unsupported:
            return None
        media = (mapping(it) for name, it in mapping(response.get("content")).items() if is_json_type(name))
        return outline_of(self.results, self.results.convert(next(media, response).get("schema")))

    def _finish_user_auth(self, accesses: list[Access]) -> None:
        """A user grants access once, so the scopes are those of all the tools together."""
        scopes = {scope for access in accesses for scope in access.scopes}
        for access in accesses:
            block = access.target["user_auth"]
            if block["type"] == "oauth2":
                block |= scope_of(scopes | {"openid"} if "issuer" in block else scopes)
                for key in ("client_id", "client_secret"):
                    meaning = f"the {key.removeprefix('client_')} of the application that you register at the provider"
                    self.imported.variables[block[key][2:-1]] = meaning
            taken = {"authorization", "cookie", block.get("header", "").lower()}
            shared = [f"--header {it}" for it in self.options.headers if it.lower() in taken]
            shared += [f"--query {it}" for it in self.options.query if ("query", it.lower()) in access.fills]
            if shared:
                raise InvalidConfiguration(
                    f"With --user-auth no credential is shared. Leave out {', '.join(shared)}; --reset forgets it."
                )

    def _assign_targets(self, served: list[tuple[Node, str, Access]]) -> None:
        """One target for each address and set of credentials. The one with most tools has the plain name."""
        names: dict[str, str] = {}
        examples = {repr((url, access.target)): (url, access) for _, url, access in served}
        for key, _ in Counter(repr((url, access.target)) for _, url, access in served).most_common():
            url, access = examples[key]
            name = re.sub(r"[^\w-]+", "-", "-".join([self.options.name, *(access.schemes or ["open"])]))[:150]
            name = self.options.name if not names else f"{name}-{len(names)}" if name in names.values() else name
            names[key] = name
            target = {"name": name, "type": "http", "url": url, **access.target}
            if self.options.headers:
                replaced = set(map(str.lower, self.options.headers))
                kept = {
                    it: value for it, value in access.target.get("headers", {}).items() if it.lower() not in replaced
                }
                target["headers"] = kept | self.options.headers
            if fault := fault_in(target, is_target=True):
                raise Unsupported(fault)
            self.imported.targets.append(target)
        for tool, url, access in served:
            tool["target"] = names[repr((url, access.target))]
        written = repr([self.imported.targets, *(access.query for *_, access in served)])
        used = {reference["name"] for reference in REFERENCE.finditer(written) if reference["name"]}
        self.imported.variables = {it: self.imported.variables.get(it, "as given in an option") for it in sorted(used)}


def _description(name: str, endpoint: Endpoint) -> str:
    summary, details = (prose(endpoint.operation.get(key), MAX_DESCRIPTION) for key in ("summary", "description"))
    if not summary and not details:
        summary, details = (prose(endpoint.item.get(key), MAX_DESCRIPTION) for key in ("summary", "description"))
    if not summary or details.lower().startswith(summary.lower().rstrip(".。")):
        words = re.sub(r"[_-]+|(?<=[a-z0-9])(?=[A-Z])", " ", name).capitalize()
        return details or f"{words} ({endpoint})."
    stop = "" if not details or summary[-1] in ".!?。！？" else "."
    return prose(f"{summary}{stop} {details}", MAX_DESCRIPTION)
