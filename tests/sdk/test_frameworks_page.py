import textwrap

from tests.test_docs import ROOT, blocks


def test_the_page_quotes_the_recipes_as_they_are():
    recipes = "".join(path.read_text() for path in (ROOT / "examples" / "frameworks").glob("*.py"))
    quoted = blocks("docs/frameworks.md", "python")
    assert quoted
    for block in quoted:
        assert any(textwrap.indent(block, " " * depth) in recipes for depth in (0, 4, 8)), block
