import pytest

from core.base.errors import InvalidArguments
from core.catalog.schemas import to_json_schema, validate_arguments
from core.catalog.tools import Tool

FIELDS = {
    "type": {"type": "string", "required": True, "enum": ["a", "b"]},
    "phone": {"type": "string", "pattern": "^1\\d{10}$"},
    "items": {"type": "list", "items": {"type": "object", "properties": {"qty": {"type": "int", "required": True}}}},
}
TOOL = Tool(name="t", input_schema={**to_json_schema(FIELDS), "additionalProperties": False})


def test_the_short_form_may_have_fields_named_like_keywords():
    assert TOOL.input_schema["required"] == ["type"]
    assert TOOL.input_schema["properties"]["items"]["items"]["required"] == ["qty"]
    validate_arguments(TOOL, {"type": "a", "items": [{"qty": 1}]})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "'type' is required"),
        ({"type": "hush"}, """'type' must be one of ["a", "b"]"""),
        ({"type": "a", "phone": "hush"}, "'phone': the value does not match"),
        ({"type": "a", "items": [{"qty": "hush"}]}, "'items[0].qty': the value is not of type"),
        ({"type": "a", "items": [{"name": "hush"}]}, "'items[0].qty' is required"),
        ({"type": "a", "phon": "hush"}, "'phon' is not a known field; did you mean 'phone'"),
        ({"type": "a", "phone": "hush\ud800"}, "not valid JSON"),
    ],
)
def test_a_refusal_names_the_field_and_never_the_value(arguments, cause):
    with pytest.raises(InvalidArguments) as refusal:
        validate_arguments(TOOL, arguments)
    assert cause in refusal.value.message and "hush" not in refusal.value.message


def test_a_new_tool_never_gets_the_validator_of_a_collected_one():
    for number in range(200):
        tool = Tool(name="t", input_schema={"type": "object", "required": [f"f{number}"]})
        with pytest.raises(InvalidArguments, match=f"'f{number}'"):
            validate_arguments(tool, {})
