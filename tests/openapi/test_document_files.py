import pytest

from core.base.errors import InvalidConfiguration
from core.openapi.document import load_document


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("openapi: 3.0.0\ninfo: {title: 商店}".encode("gbk"), "api:2: this is not UTF-8"),
        (b'{\n// Ours\n"openapi": "3.0.0"}', "api:2: not valid JSON"),
        (b'// Ours\n{"openapi": "3.0.0"}', "api:1: not valid JSON"),
        (b"\r\n", "api is empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, content, message):
    (tmp_path / "api").write_bytes(content)
    with pytest.raises(InvalidConfiguration, match=message):
        load_document(str(tmp_path / "api"))
