"""The configuration that the recordings were made with. Its one address is a variable, so a test can bring its own."""

from tests.support.backend import Answer
from tests.support.chains import source, step
from tests.support.routes import NO_BREAKER, routed

PHONE = "13812345678"
WORKING = {"status": "working", "task_id": "T1"}
WRITES = ("pay", "hold", "release", "declined", "dropped", "hanging", "refund", "wire", "brief", "single")
# Long enough to record in, and over by the time that any test runs: a test that depends on the date fails at once.
OPEN_S = 240


def config(*, open_s=OPEN_S):
    patient = {"timeout_ms": open_s * 1000, "budget_ms": open_s * 1000}
    asking = {"requires_approval": True, "approval_expiry_s": open_s}
    agent = {"target": "clerk", "operation": {"path": "/tasks", "poll_path": "/tasks/{task_id}"}}
    return {
        "targets": [
            {"name": "shop", "url": "${SHOP_URL}", "breaker": NO_BREAKER},
            {"name": "clerk", "type": "agent", "url": "${SHOP_URL}"},
        ],
        "tools": [
            routed("look", "shop", description="Find an order by its number."),
            routed("long", "shop", max_result_bytes=1024),
            routed("fragile", "shop", fallback="look"),
            routed("retired", "shop"),
            *(routed(name, "shop", idempotency="idempotency_key", **patient) for name in ("charge", "throttled")),
            *(routed(name, "shop", idempotency="none", **patient) for name in WRITES),
            {"name": "delegate", "description": "Hand a job to the clerk.", "budget_ms": open_s * 1000, **agent},
        ],
        "chains": [
            {
                "name": "ring_back",
                "description": "Ring the buyer of an order.",
                "budget_ms": open_s * 1000,
                "steps": [step("who", "look"), step("ring", "refund", arguments={"phone": source("steps.who.phone")})],
                "unmasked": ["steps.who.phone"],
            }
        ],
        "policies": [
            {"name": "private", "mask_fields": ["phone"], "mask_rule": "139****1234"},
            {"name": "eyes", "apply_to": ["refund", "wire"], **asking},
            {"name": "finance", "apply_to": ["wire"], "approval_role": "treasurer", **asking},
            {"name": "hurry", "apply_to": ["brief"], **asking, "approval_expiry_s": 1},
            {"name": "one_at_a_time", "apply_to": ["single"], "concurrency": 1, "quota": "100/day"},
            {"name": "large", "apply_to": ["single"], "if": "arguments.amount > 500", **asking},
        ],
        "notifications": [{"name": "ops", "url": "${SHOP_URL}/hook"}],
        "routing": {"mode": "lexical"},
    }


def open_shop(backend):
    backend.on("/look", {"order": "A7", "buyer": "李小龙", "phone": PHONE})
    backend.on("/long", {"lines": [f"line {number}" for number in range(200)]})
    backend.on("/hold", {"id": "H1"})
    backend.on("/fragile", Answer(status=503))
    backend.on("/declined", Answer({"reason": "no funds"}, 409))
    backend.on("/dropped", Answer(drop=True))
    backend.on("/tasks", Answer(WORKING, 202))
    backend.on("/tasks/T1", WORKING)
    return {"SHOP_URL": backend.url}


def hold_then(tool, **arguments):
    """A chain: a write that can be undone, and then `tool`."""
    undo = {"tool": "release", "arguments": {"id": source("steps.hold.id"), **arguments}}
    return [step("hold", "hold", arguments=arguments, compensate=undo), step("then", tool, "hold", arguments=arguments)]


def writes(backend):
    """The path and arguments of each write that arrived."""
    return [(hit.path[1:], hit.json) for hit in backend.hits() if hit.method == "POST" and hit.path != "/hook"]
