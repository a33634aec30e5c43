import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import app.console
from app.api.prefix import UnderPrefix, own_path
from app.console.fields import arguments_from
from app.console.formats import url
from app.console.language import CHINESE, language_of
from app.console.plots import Scale
from app.services.record_views import STATUSES
from core.base.errors import InvalidRequest

TEMPLATES = "".join(path.read_text() for path in Path(app.console.__file__).with_name("templates").iterdir())
NUMBER = {"properties": {"n": {"anyOf": [{"type": "number"}, {"type": "null"}]}}}


def test_every_text_has_its_chinese_with_the_same_blanks():
    texts = {*re.findall(r'\bt\("([^"]+)"[,)]', TEMPLATES), *(status.replace("_", " ") for status in STATUSES)}
    assert len(texts) > 100 and texts - CHINESE.keys() == set()
    assert [it for it in CHINESE if {*re.findall(r"{\w+}", it)} != {*re.findall(r"{\w+}", CHINESE[it])}] == []


def test_no_template_or_static_file_has_an_address_that_would_leave_the_prefix():
    static = "".join(path.read_text() for path in Path(app.console.__file__).with_name("static").iterdir())
    assert re.findall(r"""(?:href=|src=|action=|fetch\(|url\()["'`]?/\w.{,40}""", TEMPLATES + static) == []


@pytest.mark.parametrize(
    ("prefix", "asked", "own"),
    [
        *(("/reach", asked, "/v1/calls") for asked in ("/reach/v1/calls", "/v1/calls")),
        *(("/mcp", asked, "/mcp") for asked in ("/mcp/mcp", "/mcp")),
        *(("/console", asked, "/console/tools") for asked in ("/console/console/tools", "/console/tools")),
        ("/con", "/console/", "/console/"),
        ("/网关/a", "/网关/a/added", "/added"),
    ],
)
async def test_a_path_means_the_same_with_and_without_the_prefix(prefix, asked, own):
    async def app(scope, *_):
        seen.append((own_path(scope), unquote(url())))

    seen = []
    await UnderPrefix(app, prefix)({"type": "http", "path": asked}, None, None)
    assert seen == [(own, f"{prefix}/console/")] and url() == "/console/"


def test_only_the_topology_is_let_through_unescaped():
    assert re.findall(r"(\w+)\s*\|\s*safe", TEMPLATES) == ["picture"]


@pytest.mark.parametrize(
    ("chosen", "header", "language"),
    [(None, "zh-TW,en;q=0.8", "zh"), (None, "de, EN-gb, zh", "en"), ("en", "zh", "en"), ("xx", "", "en")],
)
def test_the_language_is_the_chosen_one_or_the_browsers_first_that_is_known(chosen, header, language):
    assert language_of(chosen, header) == language


@pytest.mark.parametrize(("typed", "read"), [(" 007 ", 7), ("+5", 5), ("-.5", -0.5), ("0", 0), ("1e3", 1000)])
def test_numbers_are_read_as_people_type_them(typed, read):
    assert arguments_from(NUMBER, {"argument.n": typed}) == {"n": read}


@pytest.mark.parametrize("typed", ["1,200", "1e999", "NaN", "-", "0" * 200_000 + "x"], ids=lambda text: text[:8])
def test_what_is_no_plain_number_is_refused_by_name(typed):
    with pytest.raises(InvalidRequest, match=r"^n: "):
        arguments_from(NUMBER, {"argument.n": typed})


@settings(derandomize=True, deadline=None)
@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_any_number_survives_its_field(number):
    assert arguments_from(NUMBER, {"argument.n": json.dumps(number)}) == {"n": number}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.integers(0, 10**9), min_size=1))
def test_a_plot_holds_all_its_values(values):
    scale = Scale.over(values)
    assert scale.top % 2 == 0 and all(0 <= scale.height(value or 0) <= 100 for value in values)
    assert len(re.findall("[ML]", scale.line(values))) == sum(value is not None for value in values)
