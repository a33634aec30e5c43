"""`resources/list`, `resources/templates/list` and `resources/read`."""

from dataclasses import dataclass
from typing import Any, Literal

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from app.mcp.clients import Context
from app.mcp.files import read_file
from app.mcp.handlers import asking_of
from app.mcp.reading import Reader, as_errors, valid_items, warned
from app.services.files import FileAccess
from app.services.offerings import Listing, Offerings, ReadRequest
from core.calls.requests import RequestContext
from core.catalog.kinds.mcp import RESOURCE_NOT_FOUND

Paging = types.PaginatedRequestParams


def not_found_code(context: Context) -> int:
    return types.INVALID_PARAMS if context.protocol_version in MODERN_PROTOCOL_VERSIONS else RESOURCE_NOT_FOUND


@dataclass(frozen=True)
class ResourceHandlers:
    offerings: Offerings
    reader: Reader
    files: FileAccess
    public_url: str | None

    def register(self, server: Server[Any]) -> None:
        server.add_request_handler("resources/list", Paging, self.list_resources)
        server.add_request_handler("resources/templates/list", Paging, self.list_templates)
        server.add_request_handler("resources/read", types.ReadResourceRequestParams, self.read)

    async def list_resources(self, context: Context, params: Paging) -> types.ListResourcesResult:
        page = await self._page(context, "resources", params)
        found = await valid_items(types.Resource, page)
        return types.ListResourcesResult(resources=found, next_cursor=page.next_cursor, **warned(page.warnings))

    async def list_templates(self, context: Context, params: Paging) -> types.ListResourceTemplatesResult:
        page = await self._page(context, "templates", params)
        found = await valid_items(types.ResourceTemplate, page)
        return types.ListResourceTemplatesResult(
            resource_templates=found, next_cursor=page.next_cursor, **warned(page.warnings)
        )

    async def read(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        assert context.request
        asking = asking_of(context)
        with as_errors(not_found_code(context), uri=params.uri):
            base_url = self.public_url or str(context.request.base_url)
            if stored := await read_file(params.uri, self.files, asking.caller, base_url):
                return stored
            request, origin = asking.read(ReadRequest, {"uri": params.uri})
            call = self.offerings.reading(request)
            return await self.reader.answer(context, params, call, origin, types.ReadResourceResult)

    async def _page(self, context: Context, of: Literal["resources", "templates"], params: Paging) -> Listing:
        asking = asking_of(context)
        with as_errors():
            return await self.offerings.resources(asking.caller, of, *asking.read(RequestContext, {}), params.cursor)
