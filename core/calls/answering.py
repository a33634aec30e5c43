"""Taking a caller's answers to a target's questions."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection

from core.base.errors import AlreadyDecided, InvalidArguments, InvalidRequest, TooLarge
from core.base.ids import new_id
from core.base.vault import Vault
from core.calls import lifecycle
from core.calls.states import CallStates
from core.catalog.schemas import BadSchema, check_input_schema, validate_arguments
from core.catalog.tools import Tool
from core.messages.exchange import Private
from core.messages.policy import Mask
from core.messages.questions import ELICIT, Question
from core.policy.masking import mask
from core.policy.recurrences import as_text
from core.store import chains
from core.store.actions import record_action
from core.store.calls import CallRow
from core.store.database import Store

MAX_ANSWER_BYTES = 1024 * 1024
_ACTIONS = ("accept", "decline", "cancel")


def seal_round(vault: Vault, private: Private) -> str:
    return vault.seal(private.model_dump_json().encode()).hex()


def unseal_round(vault: Vault, row: CallRow) -> Private:
    assert row.exchange and row.exchange.sealed
    return Private.model_validate_json(vault.unseal(bytes.fromhex(row.exchange.sealed)))


@dataclass(frozen=True)
class Answering:
    store: Store
    vault: Vault
    states: CallStates

    async def answer(
        self, call: CallRow, responses: Mapping[str, Mapping[str, Any]], round_id: str | None, by: str
    ) -> CallRow:
        """Returns the row that had asked, which for a chain is a step's."""

        def take(connection: Connection, row: CallRow) -> CallRow:
            asked = row.exchange.round if row.exchange else None
            if asked is None or round_id not in (None, asked.id) or asked.expires_at <= time.time():
                raise not_asking()
            private = unseal_round(self.vault, row)
            if not (given := [key for key in asked.questions if key in responses]):
                raise InvalidRequest(f"Answer at least one of the questions: {', '.join(asked.questions)}.")
            checked = {
                key: _checked(asked.questions[key], responses[key], private.choices.get(key, {})) for key in given
            }
            private = private.model_copy(update={"responses": private.responses | checked})
            if len(to_json(private.responses)) > MAX_ANSWER_BYTES:
                raise TooLarge(f"The answers take more than {MAX_ANSWER_BYTES} bytes.")
            hidden = [it for key in given for it in _hidden(responses[key], checked[key], masks)]
            private = private.model_copy(update={"hidden": (*private.hidden, *hidden)})
            said = [checked[key]["action"] for key in given if asked.questions[key].method == ELICIT]
            record_action(connection, actor=by, action="call.answer", subject=row.id, tenant=row.tenant, answers=said)
            rest = {key: question for key, question in asked.questions.items() if key not in checked}
            asked = asked.model_copy(update={"id": new_id(), "questions": rest})
            return lifecycle.answer(connection, row, asked, seal_round(self.vault, private))

        asker = call
        if call.kind == "chain":
            steps = await self.store.read(lambda connection: chains.asking_below(connection, call.id))
            asker = next((it for it in steps if round_id in (None, (it.answer().round or {}).get("id"))), call)
        masks = plan.shaping.masks if (plan := self.states.plan_of(asker)) else ()
        return await self.states.change(asker.id, take)


def not_asking() -> AlreadyDecided:
    return AlreadyDecided("This question has been answered, has expired, or was never asked. Read the call again.")


def _checked(question: Question, response: Mapping[str, Any], choices: Mapping[str, dict[str, str]]) -> dict[str, Any]:
    """As the target gets it."""
    if question.method != ELICIT:
        return dict(response)
    if (action := response.get("action")) not in _ACTIONS:
        raise InvalidRequest(f"action: use one of {', '.join(_ACTIONS)}.")
    schema, content = question.as_input().get("schema"), response.get("content") or {}
    if action != "accept" or schema is None:
        return {"action": action}
    if not isinstance(content, dict) or not all(map(_is_flat, content.values())):
        raise InvalidRequest("content: give an object whose values are text, numbers, booleans or lists of text.")
    try:
        check_input_schema(schema)
        validate_arguments(Tool(name="the question", input_schema=schema), content)
    except BadSchema:
        raise InvalidRequest("The question's schema is not valid, so it can only be declined or cancelled.") from None
    except InvalidArguments as misfit:
        raise InvalidRequest(misfit.message.replace("The arguments do", "content: it does", 1)) from None
    return {"action": action, "content": {name: _meant(it, choices.get(name, {})) for name, it in content.items()}}


def _hidden(given: Mapping[str, Any], checked: Mapping[str, Any], masks: Sequence[Mask]) -> Iterator[str]:
    """What a form's answer has in masked fields, and what its masked choices stand for."""
    content = checked.get("content") if "action" in checked else None
    for name, value in content.items() if isinstance(content, dict) else ():
        if value != given["content"][name] or mask({name: value}, masks) != {name: value}:
            values = value if isinstance(value, list) else [value]
            yield from (as_text(it) for it in values if not isinstance(it, bool))


def _is_flat(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str | int | float)


def _meant(value: Any, choices: dict[str, str]) -> Any:
    return [choices.get(item, item) for item in value] if isinstance(value, list) else choices.get(value, value)
