"""From what a target asks or remarks to what the caller may see."""

from collections.abc import Collection
from typing import Any

from pydantic_core import to_json

from activities.results.shaping import shape_error
from agent_reach import ErrorInfo, Next, OutcomeUnknown
from core.messages.exchange import Private
from core.messages.plan import Plan
from core.messages.questions import ELICIT, Asks, Question, Remark
from core.policy.masking import Masker, strike
from core.policy.sizes import as_json

MAX_ROUND_BYTES = 1024 * 1024


def too_much(what: str) -> OutcomeUnknown:
    return OutcomeUnknown(f"The target asked {what}.", code="too_many_questions", transient=False, next=Next.ASK_HUMAN)


def shape_remark(remark: Remark, plan: Plan, secrets: Collection[str]) -> Remark:
    """Masked and cut as an error is, since both quote values with no name beside them."""

    def shaped(value: Any) -> Any:
        quoted = ErrorInfo(code="", message="", detail=value)
        return shape_error(quoted, plan.shaping, arguments=plan.call.arguments, secrets=secrets).detail

    params = {
        name: shaped(value) if name in ("message", "logger", "data") else value
        for name, value in remark.params.items()
        if value is not None or name == "data"
    }
    return Remark(kind=remark.kind, params=params)


def shape_asks(asks: Asks, plan: Plan, secrets: Collection[str]) -> tuple[dict[str, Question], Private]:
    plain = {key: as_json(question.params) for key, question in asks.questions.items()}
    if len(to_json(plain)) + len(asks.state or "") > MAX_ROUND_BYTES:
        raise too_much(f"questions of more than {MAX_ROUND_BYTES} bytes")
    masker = Masker(plan.shaping.masks)
    masker.learn(plan.call.arguments)
    forms = {key: it.pop("requestedSchema", None) for key, it in plain.items() if asks.questions[key].method == ELICIT}
    # All is read before any is shown: a message or a title may quote the choices of a later field.
    for key, params in plain.items():
        masker.learn(params)
        masker.learn_lookalikes(params.get("message"))
        _Form(masker, secrets).shown(forms.get(key))
    questions, choices = {}, {}
    for key, question in asks.questions.items():
        params = masker.apply(strike(plain[key], secrets))
        if isinstance(schema := forms.get(key), dict):
            form = _Form(masker, secrets)
            params["requestedSchema"], choices[key] = form.shown(schema), form.choices
        questions[key] = Question(method=question.method, params=params)
    return questions, Private(state=asks.state, choices=choices)


class _Form:
    """Masks what a schema says, and leaves its shape: a field named `phone` must still have the type `string`."""

    def __init__(self, masker: Masker, secrets: Collection[str]) -> None:
        self._masker = masker
        self._secrets = secrets
        # By field, what each choice that had to be masked stands for.
        self.choices: dict[str, dict[str, str]] = {}

    def shown(self, rule: Any, field: str = "") -> Any:
        if isinstance(rule, list):
            return [self.shown(item, field) for item in rule]
        if not isinstance(rule, dict):
            return rule
        shown: dict[str, Any] = {}
        for key, value in rule.items():
            if key == "properties" and isinstance(value, dict):
                shown[key] = {name: self.shown(item, name) for name, item in value.items()}
            elif key in ("items", "oneOf", "anyOf"):
                shown[key] = self.shown(value, field)
            elif key == "enum" and isinstance(value, list):
                shown[key] = [self._choice(field, item) for item in value]
            elif key == "const":
                shown[key] = self._choice(field, value)
            elif key not in ("default", "examples"):
                shown[key] = self._masker.apply_to_error(strike(value, self._secrets))
            elif self._value(field, value) == value:
                # A masked default would be sent back as the answer, stars and all.
                shown[key] = value
        return shown

    def _value(self, field: str, value: Any) -> Any:
        (masked,) = self._masker.apply_to_error({field: strike(value, self._secrets)}).values()
        return masked

    def _choice(self, field: str, value: Any) -> Any:
        masked = self._value(field, value)
        if masked == value or not isinstance(value, str):
            return masked
        meanings = self.choices.setdefault(field, {})
        if meanings.get(masked, value) != value:
            masked = f"{masked} ({len(meanings) + 1})"
        meanings[masked] = value
        return masked
