"""What is known of a chain's size before it runs."""

import pytest

from core.base.errors import InvalidChain
from core.catalog.chains import Chain
from core.chains import counting
from core.chains.scope import Scope
from tests.support.chains import source, step

HUNDRED = list(range(100))


def six_loops(condition):
    loops = (step(f"loop{n}", "pay", for_each=HUNDRED, **{"if": condition}) for n in range(6))
    return Chain(steps=[step("first", "look"), *loops])


@pytest.mark.parametrize("condition", ["input.go == true", "item >= 0", "item >= 0 and input.go == true"])
def test_a_condition_that_reads_no_step_is_evaluated_beforehand(condition):
    with pytest.raises(InvalidChain, match="would make 601"):
        counting.check_counts(six_loops(condition), {"go": True}, {})


@pytest.mark.parametrize("condition", ["input.go == false", "item < 50", "steps.first.go == true", "input.absent > 1"])
def test_a_step_that_may_be_skipped_is_not_counted(condition):
    assert sum(map(len, counting.sure_calls(six_loops(condition), {"go": True}).values())) <= 301


def test_lists_are_added_up_once_their_conditions_have_held():
    chain = six_loops("steps.first.go == true")
    sure = counting.sure_calls(chain, {})
    counting.check_total(chain, sure, {f"loop{n}": 100 for n in range(4)})
    with pytest.raises(InvalidChain, match="would make 501"):
        counting.check_total(chain, sure, {f"loop{n}": 100 for n in range(5)})


def test_a_chain_that_is_too_large_is_found_however_deep_it_lies():
    configured = {"0": six_loops("input.go == true")}
    for level in range(1, 5):
        configured[str(level)] = Chain(steps=[step("on", str(level - 1), arguments={"go": source("input.go")})])
    counting.check_counts(configured["4"], {"go": False}, configured)
    with pytest.raises(InvalidChain, match=r"^(Step on: ){4}A chain may make at most 500"):
        counting.check_counts(configured["4"], {"go": True}, configured)


@pytest.mark.parametrize("mode", [source("steps.look.mode"), source("item")])
def test_what_an_inner_chain_gets_from_an_earlier_step_is_not_taken_for_missing(mode):
    configured = {"inner": six_loops("input.mode != 'bulk'")}
    calling = step("a", "inner", for_each=[source("steps.look.mode")], arguments={"mode": mode})
    counting.check_counts(Chain(steps=[step("look", "look"), calling]), {}, configured)
    with pytest.raises(InvalidChain):
        counting.check_counts(Chain(steps=[step("a", "inner", arguments={"mode": "each"})]), {}, configured)


def test_the_work_of_counting_does_not_grow_with_a_list_that_is_too_long(monkeypatch):
    filled, output = [], Scope.output
    monkeypatch.setattr(Scope, "output", lambda *given: filled.append(1) or output(*given))
    inner = Chain(steps=[step("a", "pay", for_each="input.all")])
    outer = Chain(steps=[step("a", "inner", for_each="input.all", arguments={"all": source("input.all")})])
    counting.check_counts(outer, {"all": list(range(5000))}, {"inner": inner})
    assert len(filled) == 1
