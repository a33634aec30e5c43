"""A team: who may apply a part of the configuration, and what that part may reach."""

from typing import Annotated

from pydantic import Field, field_validator

from core.auth.identity import DEFAULT_TENANT, Caller
from core.base.model import Frozen
from core.catalog.policies import Names
from core.policy.patterns import matcher

FOLDER = "teams/"


class Team(Frozen):
    name: str = Field(pattern=r"^\w[\w-]*$", max_length=100, description="Letters, digits, `_` and `-`.")
    role: str = Field(min_length=1, description="A caller with this role may apply the team's part.")
    tenant: str = Field(default=DEFAULT_TENANT, description="The tenant of those callers.")
    names: Annotated[Names, Field(min_length=1)] = Field(
        description="What it may call its tools, targets, policies and schedules, such as `pay.*`."
    )
    hosts: Names = Field(default=(), description="Where its targets may be, as `HOST` or `HOST:PORT`, with `*`.")
    variables: Names = Field(default=(), description="The variables that it may use, such as `PAY_*`.")
    folder: str | None = Field(
        default=None, pattern=r"^/", description="An absolute folder for its secret files, certificates and keys."
    )
    uses: Names = Field(default=(), description="Others' tools that its chains, fallbacks and schedules may call.")
    callers: Names = Field(default=(), description="The keys, by name, that its schedules may run as.")

    @field_validator("names")
    @classmethod
    def _prefixes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        # Only then can it be told whether the names of two teams overlap.
        if any("*" in name[:-1] or name == "*" for name in names):
            raise ValueError("each is a whole name, or a start followed by `*`")
        return names

    @property
    def prefix(self) -> str:
        """Of its files in a bundle."""
        return f"{FOLDER}{self.name}/"

    def includes(self, caller: Caller) -> bool:
        return caller.tenant == self.tenant and self.role in caller.roles

    def may_name(self, name: str) -> bool:
        """Given a pattern, whether all that it can match are the team's."""
        return matcher(self.names)(name)
