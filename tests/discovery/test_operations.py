"""A real API's operations: their verbs, their words, and what each needs from another."""

from dataclasses import replace

import pytest

from core.catalog.chains import Chain
from core.discovery.chinese import in_english
from core.discovery.intents import intent_of_task, intent_of_tool
from core.discovery.messages import Need, Why
from core.discovery.prerequisites import Prerequisites
from core.discovery.ranking import Record
from core.discovery.wording import acronyms_in, spelt_out
from core.messages.tool import Act
from tests.discovery.helpers import TOOLS, ask, catalog_of, names


def takes(*required, **optional):
    return {"properties": {name: {"type": "string"} for name in required} | optional, "required": list(required)}


def operation(route, description, **fields):
    method, path = route.split()
    placed = [part.strip("{}") for part in path.split("/") if "{" in part]
    return {
        "description": description,
        "acts": [Act(target_type="http", method=method, path=path)],
        "input_schema": takes(*placed, **fields),
        "idempotency": "query_safe" if method == "GET" else "none",
    }


DESK = {
    "a": operation("GET /issues/{id}", "One issue."),
    "b": operation("PATCH /issues/{id}", "One issue.", state={"enum": ["open", "closed"]}),
    "c": operation("DELETE /issues/{id}", "One issue."),
    "people": operation("GET /search/employees", "Query the directory."),
    "payslips": operation("GET /employees/{employee_id}/payslips", "Monthly salary statements."),
}
SALARY = "show the salary statements"


@pytest.mark.parametrize(
    ("task", "first"), [("show ticket 12", "a"), ("close ticket 12", "b"), ("erase ticket 12", "c")]
)
async def test_the_method_is_the_verb_and_a_users_noun_finds_the_apis(serve, task, first):
    for mode in ("hybrid", "lexical"):
        catalog = catalog_of(DESK, mode=mode, semantic={"similarity_threshold": 0} if mode == "lexical" else {})
        best = (await ask(await serve(catalog), catalog, task)).tools[0]
        assert (best.name, "ticket" in best.why.words) == (first, True)


async def test_a_prerequisite_follows_its_tool_and_says_why(serve):
    catalog = catalog_of(DESK)
    discovery = await serve(catalog)
    # However much better its record is.
    discovery.records.by_tool = {"people": Record(1000, 0, 1), "payslips": Record(1000, 900, 9000)}
    first, second, *_ = (await ask(discovery, catalog, SALARY)).tools
    assert (first.name, first.why.meaning, first.why.needed_by) == ("payslips", True, None)
    assert (second.name, second.why.needed_by) == ("people", Need(tool="payslips", argument="employee_id"))
    assert names(await ask(discovery, catalog, SALARY, max_tools=1)) == ["payslips"]


@pytest.mark.parametrize("barred", ["people", "payslips"])
async def test_a_prerequisite_never_reveals_a_tool_that_the_caller_may_not_use(serve, barred):
    catalog = catalog_of(DESK, semantic={"similarity_threshold": 0})
    discovery = await serve(catalog)
    await ask(discovery, catalog, SALARY)
    answer = await ask(discovery, catalog, SALARY, allowed=set(DESK) - {barred})
    assert answer.tools
    assert barred not in answer.model_dump_json()


def needs(catalog, name, allowed=None):
    return [(it.argument, it.tool) for it in Prerequisites(catalog).of(name, allowed or catalog.tools)]


def test_prerequisites_come_from_names_descriptions_results_chains_and_configuration():
    station = takes("origin") | {"properties": {"origin": {"description": "A code from find-station."}}}
    catalog = catalog_of(
        DESK
        | {
            "staff": operation("GET /employees", "Everybody."),
            "employee": operation("GET /employees/{employee_id}", "") | {"output_schema": takes("former_offices")},
            "office": operation("GET /office/{office_id}", ""),
            "rail__find-station": "",
            "rail__book": {"input_schema": station},
            "art__search_paintings": "",
            "art__show": {"input_schema": takes("paintingId")},
            "other__show": {"input_schema": takes("paintingId")},
            "told": {"input_schema": takes("x"), "prerequisites": {"x": "a", "fixed_by_an_overlay": "b"}},
            "chained": {"input_schema": takes("case_id", "text")},
        }
    )
    arguments = {"case_id": {"$from": "steps.one.case"}, "text": {"$from": "steps.one.title"}}
    steps = [{"id": "one", "tool": "a"}, {"id": "two", "tool": "chained", "arguments": arguments}]
    catalog = replace(catalog, chains={"both": Chain.model_validate({"steps": steps})})
    assert needs(catalog, "payslips", {"people"}) == [("employee_id", "people")]
    assert needs(catalog, "payslips", {"staff"}) == [("employee_id", "staff")]
    assert needs(catalog, "office") == [("office_id", "employee")]
    assert needs(catalog, "rail__book") == [("origin", "rail__find-station")]
    assert (needs(catalog, "art__show"), needs(catalog, "other__show")) == (
        [("paintingId", "art__search_paintings")],
        [],
    )
    assert needs(catalog, "told") == [("x", "a")]
    assert needs(catalog, "chained") == [("case_id", "a")]


async def test_near_copies_leave_room_for_another_tool_that_fits(serve):
    copies = {f"rain_{n}": "Get the rain forecast for a city." for n in range(12)}
    catalog = catalog_of(TOOLS | copies | {"pollen": "Pollen counts."})
    assert "pollen" in names(await ask(await serve(catalog), catalog, "the city's rain forecast with pollen"))


@pytest.mark.parametrize(
    ("task", "first", "word"),
    [
        ("给这个订单退款", "refund_create", "退款"),
        ("台北現在的天氣", "weather_now", "天氣"),
        ("make out an invoice", "invoice_make", "invoice"),
        ("재고 조회", "korean", "재"),
    ],
)
async def test_a_task_finds_a_tool_in_the_other_language_or_in_one_that_nothing_translates(serve, task, first, word):
    catalog = catalog_of(TOOLS | {"korean": "창고의 재고 조회"})
    best = (await ask(await serve(catalog), catalog, task)).tools[0]
    assert (best.name, word in best.why.words) == (first, True)


async def test_an_example_is_given_as_the_reason_but_never_quoted(serve):
    catalog = catalog_of(TOOLS | {"c": {"examples": ["my boiler is leaking"]}})
    assert (await ask(await serve(catalog), catalog, "the heater drips")).tools[0].why == Why(example=True)


def test_chinese_is_put_word_for_word_and_the_rest_is_left():
    assert in_english("请帮我删除 A7 订单。") == "delete A7 order"
    assert "taxi" not in in_english("经济方面的历史")


@pytest.mark.parametrize(
    ("task", "intent"),
    [
        ("Could you please remove it?", "delete"),
        ("How do I open a case", "create"),
        ("who deleted it", "read"),
        ("把名字改成小王", "update"),
        ("谁删除了它", "read"),
        ("refund it", ""),
    ],
)
def test_what_a_task_asks_for(task, intent):
    assert intent_of_task(task, in_english(task)) == intent


def test_a_post_is_what_its_own_verb_says():
    named = ("post_search_points", "addPet", "merge")
    assert [intent_of_tool(name, "", "POST") for name in named] == ["read", "create", "act"]


def test_an_acronym_is_learnt_from_the_catalog():
    acronyms = acronyms_in([f"{verb} a purchase order" for verb in ("Get", "Send", "Void")])
    assert spelt_out("void POs 7, not in the US", acronyms) == "void POs purchase order 7, not in the US"
