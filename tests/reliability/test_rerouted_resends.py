"""An edit of a route never turns the resend of a keyless write into a second write."""

import pytest

from core.store import calls
from tests.support.backend import Answer
from tests.support.routes import NO_BREAKER, fresh, routed, store_of, targets

BY_TAG, BY_HEADER = ({"target": "eu", "conditions": [it]} for it in ({"tag": "eu"}, {"header": "X-Zone", "eq": "eu"}))
EDITS = {
    "a condition is removed": ([BY_TAG], []),
    "a condition on a header is removed": ([BY_HEADER], []),
    "a condition is added": ([], [BY_TAG]),
    "a condition on a header is added": ([], [BY_HEADER]),
    "a leg is added": ([BY_TAG], [BY_TAG, {**BY_TAG, "target": "eu2"}]),
    "the target is renamed": ([BY_TAG], [{**BY_TAG, "target": "eu2"}]),
}


@pytest.fixture
def ship(reach, backend):
    """Routes `ship` by these legs, and asks for one and the same write, which gets no answer."""
    backend.on("/ship", Answer(drop=True))
    arguments = fresh()

    def ship(legs):
        tool = routed("ship", *legs, "us", idempotency="none")
        reach.configure([targets({"breaker": NO_BREAKER}, us=backend, eu=backend, eu2=backend), tool])
        return reach.call("ship", arguments, tags=["eu"], headers={"X-Zone": "eu"})

    return ship


@pytest.mark.parametrize("edit", EDITS)
def test_a_resend_joins_its_call_whatever_became_of_the_route(ship, backend, edit):
    first, again = map(ship, EDITS[edit])
    assert (first["status"], again["invocation_id"]) == ("outcome_unknown", first["invocation_id"])
    assert len(backend.hits()) == 1


def test_a_resend_joins_a_call_of_format_1_whose_routing_is_not_known(ship, reach, backend):
    first = ship([])
    with store_of(reach) as connection:
        calls.update(connection, first["invocation_id"], routing=None, plan=None)
    assert (ship([BY_TAG])["invocation_id"], len(backend.hits())) == (first["invocation_id"], 1)
