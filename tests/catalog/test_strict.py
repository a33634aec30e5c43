from tests.catalog.test_commands import run

DROP = """tools:
  - {name: drop, description: Drop old drafts. Returns a count. For cleaning., endpoint: "http://h", method: DELETE}
"""


def test_an_unguarded_tool_is_a_warning_and_does_not_fail_a_strict_check(tmp_path):
    (file := tmp_path / "a.yaml").write_text(DROP)
    result = run("check", file, "--strict")
    assert (result.exit_code, "no policy guards it" in result.stdout.splitlines()[0]) == (0, True)
    file.write_text(DROP + "policies: [{name: p, apply_to: [nothing_*], mask_fields: [a]}]")
    result = run("check", file, "--strict")
    assert (result.exit_code, "no policy guards it" in result.stdout) == (1, True)
