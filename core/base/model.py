"""The bases of values: strict for what people write, and lenient for what another release may have written."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)


class Message(BaseModel):
    """What crosses Temporal or is stored, and so outlives the release that wrote it.

    Add fields with defaults. Never remove or rename one, or change a default: defaults are left out when it is stored.
    """

    model_config = ConfigDict(
        frozen=True, extra="ignore", validate_by_name=True, serialize_by_alias=True, from_attributes=True
    )


class Asked(Frozen):
    """The body of a request. Many clients send null for what they leave out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, body: Any) -> Any:
        return {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else body
