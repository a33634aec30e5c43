import json

import pytest

from app.cli.chain import _read
from core.base.errors import InvalidChain


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.json", '[{"arguments": {"a": 12.50, "b": [1e3], "c": ["1.10", "007", "+8613800000000"]}}]'),
        ("c.yaml", '- arguments: {a: 12.50, b: [1e3], c: ["1.10", 007, +8613800000000]}'),
    ],
)
def test_a_number_is_sent_as_a_number_if_json_would_spell_it_so(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    sent = json.loads(json.dumps(_read(tmp_path / name)))
    assert sent == {"steps": [{"arguments": {"a": 12.5, "b": [1000], "c": ["1.10", "007", "+8613800000000"]}}]}


def test_a_long_decimal_is_not_rounded(tmp_path):
    (tmp_path / "c.yaml").write_text("- arguments: {amount: 1234567890123456.78}")
    assert _read(tmp_path / "c.yaml") == {"steps": [{"arguments": {"amount": "1234567890123456.78"}}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("steps:\n- id: 退款".encode("gbk"), "c.yaml:2: this is not UTF-8"),
        (b"steps: []\nwait_ms: 5s", "`wait_ms` should be a number"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(InvalidChain, match=message):
        _read(tmp_path / "c.yaml")
