"""What a client raises. A call that was accepted raises nothing: how it ended is in its `Result`.

GatewayError
├── Unauthenticated   401
├── Forbidden         403
│   └── ConnectionRequired
├── NotFound          404
├── Conflict          409
├── InvalidRequest    400, 413, 422
├── QuotaExceeded     429
└── Unavailable       5xx
    └── Unreachable   no answer
"""

import httpx
from pydantic import BaseModel, ValidationError

from agent_reach.results import ErrorInfo, Next


class GatewayError(Exception):
    def __init__(self, error: ErrorInfo, status: int | None = None) -> None:
        super().__init__(error, status)
        self.error = error
        self.status = status
        self.code = error.code
        self.message = error.message
        self.next = error.next
        self.retry_after_ms = error.retry_after_ms
        # The request may have been accepted all the same. Repeat it only under the same `idempotency_key`.
        self.maybe_accepted = False
        self.idempotency_key: str | None = None

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Unauthenticated(GatewayError):
    pass


class Forbidden(GatewayError):
    pass


class ConnectionRequired(Forbidden):
    """The user must first connect their account at the target `connection`, by opening `connect_url`."""

    def __init__(self, error: ErrorInfo, status: int | None = None) -> None:
        super().__init__(error, status)
        said = error.model_extra or {}
        self.connection: str | None = said.get("connection")
        self.connect_url: str | None = said.get("connect_url")


class NotFound(GatewayError):
    pass


class Conflict(GatewayError):
    pass


class InvalidRequest(GatewayError):
    pass


class QuotaExceeded(GatewayError):
    pass


class Unavailable(GatewayError):
    pass


class Unreachable(Unavailable):
    pass


BY_STATUS: dict[int, type[GatewayError]] = {
    400: InvalidRequest,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    413: InvalidRequest,
    422: InvalidRequest,
    429: QuotaExceeded,
}
NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol, httpx.ProxyError)


class _Refusal(BaseModel):
    error: ErrorInfo


def from_response(response: httpx.Response) -> GatewayError:
    status = response.status_code
    try:
        info = _Refusal.model_validate_json(response.content).error
        refused = status < 500 or (status == 503 and info.code != "acceptance_unknown")
    except ValidationError:
        # A proxy's page, or a server that is not a gateway.
        message = f"{_address(response.request)} answered {status} {response.reason_phrase}, not as a gateway does."
        info = ErrorInfo(code=f"http_{status}", message=message, next=Next.WAIT if status >= 500 else Next.GIVE_UP)
        refused = 300 <= status < 500
    if info.retry_after_ms is None and (seconds := response.headers.get("Retry-After", "")).isdecimal():
        info.retry_after_ms = int(seconds) * 1000
    kind = BY_STATUS.get(status, Unavailable if status >= 500 else GatewayError)
    error = (ConnectionRequired if info.code == "connection_required" else kind)(info, status)
    error.maybe_accepted = not refused
    return error


def from_failure(request: httpx.Request, failure: httpx.RequestError) -> Unreachable:
    message = f"No answer from the gateway at {_address(request)} ({type(failure).__name__}). Is it running there?"
    error = Unreachable(ErrorInfo(code="unreachable", message=message, next=Next.WAIT))
    error.maybe_accepted = not isinstance(failure, NEVER_LEFT)
    error.__cause__ = failure
    return error


def _address(request: httpx.Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode()}"
