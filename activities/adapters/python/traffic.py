"""What left through `httpx_client` in one attempt, to hold an adapter's faults against."""

from dataclasses import dataclass, field

from agent_reach import AdapterFault, NeverSent, OutcomeUnknown, Refused

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


@dataclass(eq=False)
class Sent:
    method: str
    answered: bool = False


@dataclass
class Traffic:
    # Every request but those that provably never left.
    sent: list[Sent] = field(default_factory=list)
    connect_failures: list[BaseException] = field(default_factory=list)
    # The target's latest answer to a request with a user's login.
    status_for_user: int | None = None

    def connect_failure_behind(self, error: BaseException | None) -> BaseException | None:
        """The failure to connect that caused `error`, if no request has left."""
        for _ in range(20):
            if error is None or self.sent:
                break
            if error in self.connect_failures:
                return error
            error = error.__cause__
        return None

    def blame_user(self, fault: AdapterFault) -> None:
        """An adapter that only raises would hide that one user was refused, and the target would get the blame."""
        if self.status_for_user in (401, 402, 403, 429):
            fault.message = f"{fault.message} The target answered HTTP {self.status_for_user}."
            fault.credential_refused = self.status_for_user == 401

    def checked(self, fault: AdapterFault) -> AdapterFault:
        """The fault, unless it says that nothing was done while a request that left may have done something."""
        writes = [it for it in self.sent if it.method not in _SAFE_METHODS]
        if isinstance(fault, NeverSent) and writes:
            doubt = "A request of the adapter's had already left."
        elif isinstance(fault, Refused) and not all(it.answered for it in writes):
            doubt = "A request of the adapter's got no answer."
        else:
            return fault
        return fault.recast(OutcomeUnknown, f"{fault.message} {doubt}", detail=fault.detail)
