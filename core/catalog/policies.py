"""Policies, rules and the other settings that govern calls."""

import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from core.base.model import Frozen
from core.policy.patterns import split_path


def _listed(value: Any) -> Any:
    # Read as one name, `phone, id_card` would match nothing and so protect nothing.
    return tuple(filter(None, map(str.strip, re.split("[,，、]", value)))) if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _all_or_listed(value: Any) -> Any:
    if isinstance(value, bool):
        return ("*",) if value else ()
    return _listed(value)


def bool_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _condition(text: str) -> str:
    # Imported here because the parser is slow to load, and many catalogs have no condition.
    from core.policy.conditions import check_condition

    check_condition(text)
    return text


def _path(text: str) -> str:
    split_path(text)
    return text


def _zone(name: str) -> str:
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name!r}; write it as `Asia/Shanghai`") from None


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
ToolNames = Annotated[tuple[str, ...], BeforeValidator(_all_or_listed)]
Paths = Annotated[tuple[Annotated[str, AfterValidator(_path)], ...], BeforeValidator(_listed)]
If = Annotated[str, BeforeValidator(bool_as_text), AfterValidator(_condition)]
Zone = Annotated[str, AfterValidator(_zone)]


class Policy(Frozen):
    name: str = Field(min_length=1, max_length=200, description="Unique among policies.")
    apply_to: Names = Field(default=("*",), description="Tool names; `*` matches any text.")
    condition: If | None = Field(default=None, alias="if", description="Apply only when this holds.")
    timezone: Zone = Field(default="UTC", description="The zone of `time` in the condition.")
    per: Annotated[Literal["tool", "tenant", "caller", "user"], BeforeValidator(_lower)] = Field(
        default="tool", description="Who shares the limits."
    )
    quota: str | None = Field(default=None, description="Calls in a UTC period, such as `1000/day`.")
    burst: int | None = Field(default=None, gt=0, description="Calls in one second.")
    concurrency: int | None = Field(default=None, gt=0, description="Calls running at once.")
    requires_approval: bool = Field(default=False, description="A person decides before the call is sent.")
    approval_role: str = Field(default="approver", description="The role that may decide.")
    approvals: int = Field(default=1, ge=1, le=20, description="How many different people must approve.")
    approval_expiry_s: float = Field(default=86_400, gt=0, le=90 * 86_400, description="How long the call waits.")
    mask_fields: Paths = Field(default=(), description="Field names at any depth, or paths.")
    mask_rule: str | None = Field(default=None, description="A rule by example, such as `139****1234`.")

    @field_validator("quota", mode="before")
    @classmethod
    def _quota(cls, value: Any) -> str | None:
        if value is None:
            return None
        found = re.fullmatch(r"\s*([0-9]{1,15})\s*/\s*(second|minute|hour|day|month)s?\s*", str(value).lower())
        if not found:
            raise ValueError("write a quota as `1000/day`; the periods are second, minute, hour, day and month")
        return f"{int(found[1])}/{found[2]}"

    @field_validator("mask_rule")
    @classmethod
    def _mask_rule(cls, rule: str | None) -> str | None:
        rule = rule and rule.strip().replace("＊", "*")
        if rule is not None and "*" not in rule:
            raise ValueError("a mask rule is an example with `*` for each hidden character, such as `139****1234`")
        return rule

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.mask_rule and not self.mask_fields:
            raise ValueError("`mask_rule` needs `mask_fields`")
        # Left as it is, this policy would look like a safeguard and let every call through.
        if "requires_approval" not in self.model_fields_set:
            if self.approval_role != "approver":
                raise ValueError("`approval_role` needs `requires_approval: true`")
            if "approvals" in self.model_fields_set:
                raise ValueError("`approvals` needs `requires_approval: true`")
        return self


class Rule(Frozen):
    name: str | None = Field(default=None, description="Shown when the rule decides.")
    condition: If | None = Field(default=None, alias="if", description="Apply only when this holds.")
    timezone: Zone = Field(default="UTC", description="The zone of `time` in the condition.")
    allow: ToolNames = Field(default=(), description="Tools granted without their permissions; `true` is all.")
    deny: ToolNames = Field(default=(), description="Tools refused whatever else allows them; `true` is all.")

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not self.allow and not self.deny and "deny" not in self.model_fields_set:
            raise ValueError("a rule needs tools to `allow` or to `deny`; to refuse them all, write `deny: true`")
        return self


class Summarizer(Frozen):
    base_url: str = Field(description="An OpenAI-compatible API, up to and including `/v1`.")
    model: str = Field(description="The model to ask.")
    api_key: str | None = Field(default=None, description="Sent as a bearer token. Write it as `${VAR}`.")
    timeout_ms: int = Field(default=10_000, gt=0, description="After this, passages are picked instead.")


class Webhook(Frozen):
    name: str = Field(min_length=1, max_length=200, description="Unique among webhooks.")
    url: str = Field(description="Where events are posted.")
    format: Literal["json", "slack", "feishu", "dingtalk"] = Field(default="json", description="The body's form.")
    secret: str | None = Field(default=None, description="Signs each delivery.")
    language: Literal["en", "zh"] = Field(default="en", description="Of a message's text.")
    events: Names = Field(
        default=("*",), description="Event names; `*` matches any text, but `call.ended` must be named."
    )
    tenant: str | None = Field(default=None, description="Send only this tenant's events.")
