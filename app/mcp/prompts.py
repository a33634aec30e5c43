"""`prompts/list`, `prompts/get` and `completion/complete`."""

from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from app.mcp.clients import Context
from app.mcp.handlers import asking_of
from app.mcp.reading import Reader, as_errors, data_of, valid, valid_items
from app.services.offerings import CompletionRequest, Offerings, PromptRequest
from core.base.paging import MAX_PAGE
from core.calls.requests import RequestContext


@dataclass(frozen=True)
class PromptHandlers:
    offerings: Offerings
    reader: Reader

    def register(self, server: Server[Any]) -> None:
        server.add_request_handler("prompts/list", types.PaginatedRequestParams, self.list_prompts)
        server.add_request_handler("prompts/get", types.GetPromptRequestParams, self.get)
        server.add_request_handler("completion/complete", types.CompleteRequestParams, self.complete)

    async def list_prompts(self, context: Context, params: types.PaginatedRequestParams) -> types.ListPromptsResult:
        asking = asking_of(context)
        with as_errors():
            stated, _ = asking.read(RequestContext, {})
            page = self.offerings.prompts(asking.caller, stated.user, params.cursor, MAX_PAGE)
        return types.ListPromptsResult(prompts=await valid_items(types.Prompt, page), next_cursor=page.next_cursor)

    async def get(
        self, context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        with as_errors():
            fields = {"name": params.name, "arguments": params.arguments}
            request, origin = asking_of(context).read(PromptRequest, fields)
            call = self.offerings.prompting(request)
            return await self.reader.answer(context, params, call, origin, types.GetPromptResult)

    async def complete(self, context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        asking, reference = asking_of(context), params.ref
        fields = {
            **(
                {"prompt": reference.name}
                if isinstance(reference, types.PromptReference)
                else {"template": reference.uri}
            ),
            "argument": params.argument.name,
            "value": params.argument.value,
            "context": params.context and params.context.arguments,
        }
        with as_errors():
            result = await self.offerings.complete(asking.caller, *asking.read(CompletionRequest, fields))
            return types.CompleteResult(completion=valid(types.Completion, data_of(result)))
