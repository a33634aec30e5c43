"""A chain that can be seen to pass its limit of calls is refused before its first one."""

import pytest

from tests.support.backend import Answer
from tests.support.chains import chain_ended, paths, source, step
from tests.support.reach import tool
from tests.support.routes import refusal

HUNDRED = list(range(100))
FIRST = step("first", "gate")


def loops(*lists, of="pay", **keys):
    return [step(f"loop{n}", of, "first", for_each=items, **keys) for n, items in enumerate(lists)]


@pytest.fixture(autouse=True)
def shop(reach, backend):
    """The first step fails unless a test says otherwise, so that a chain that is accepted ends at once."""
    chains = {
        "two_hundred": [FIRST, *loops(HUNDRED, HUNDRED)],
        "six_times": [FIRST, *loops(*["input.all"] * 6)],
    }
    writes = [tool(name, f"{backend.url}/{name}", "POST") for name in ("gate", "pay")]
    reach.configure(
        {
            "tools": [*writes, tool("rate", f"{backend.url}/rate", cache={"ttl_s": 600})],
            "chains": [{"name": name, "description": "Pays.", "steps": steps} for name, steps in chains.items()],
        }
    )
    backend.on("/gate", Answer(status=409))


def submit(reach, steps, **fields):
    return reach.post("/v1/chains", {"steps": [FIRST, *steps], "input": {"all": HUNDRED}, **fields})


TOO_MANY = {
    "literal lists": loops(*[HUNDRED] * 6),
    "one call over": loops(*[HUNDRED] * 5),
    "lists from the input": loops(*["input.all"] * 3, *[source("input.all")] * 3),
    "a chain as a step": [step("a", "six_times", "first", arguments={"all": HUNDRED})],
    "a chain for each item": loops([[1], HUNDRED], of="six_times", arguments={"all": source("item")}),
    "input that is passed on": [step("a", "six_times", "first", arguments={"all": source("input.all")})],
}
NOT_TOO_MANY = {
    "exactly the limit": loops(*[HUNDRED] * 4, "input.all[:99]"),
    "chains that each keep their own limit": loops([1, 2, 3], of="two_hundred"),
    "steps with a condition": loops(*[HUNDRED] * 6, **{"if": "item < 3"}),
    "a chain with a condition": loops([1], of="six_times", arguments={"all": HUNDRED}, **{"if": "item == 2"}),
    "lists that a step gives": loops(*["steps.first.all"] * 6),
}


@pytest.mark.parametrize("case", TOO_MANY)
def test_a_chain_of_over_500_calls_is_refused_and_sends_nothing(reach, backend, case):
    answer = submit(reach, TOO_MANY[case])
    assert (refusal(answer), paths(backend)) == ((422, "invalid_chain"), [])
    assert "500" in answer.json()["error"]["message"]


def test_a_configured_chain_is_counted_with_the_input_of_each_call(reach, backend):
    assert (refusal(reach.send("six_times", {"all": HUNDRED})), paths(backend)) == ((422, "invalid_chain"), [])
    assert (reach.call("six_times", {"all": HUNDRED[:83]})["status"], paths(backend)) == ("failed", ["gate"])


@pytest.mark.parametrize("case", NOT_TOO_MANY)
def test_a_chain_that_may_stay_within_the_limit_is_accepted(reach, backend, case):
    chain_ended(reach, submit(reach, NOT_TOO_MANY[case]).raise_for_status().json())
    assert paths(backend) == ["gate"]


@pytest.mark.slow
def test_a_chain_of_exactly_500_calls_makes_them_all(reach, backend):
    """Of a cached read, since a cache hit counts as a call and needs no workflow."""
    backend.on("/gate", Answer())
    steps = loops(*[HUNDRED] * 4, HUNDRED[:99], of="rate")
    chain = chain_ended(reach, submit(reach, steps, budget_ms=280_000, wait_ms=0).raise_for_status().json())
    assert chain["status"] == "succeeded"
    assert [len(chain["steps"][loop["id"]]["items"]) for loop in steps] == [100, 100, 100, 100, 99]
