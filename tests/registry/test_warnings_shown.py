"""`apply` and the log group their warnings as `check` does."""

import pytest
import yaml

from tests.support.reach import tool

pytestmark = pytest.mark.slow


def test_apply_and_the_log_count_unguarded_tools_and_show_a_few(reach, backend, tmp_path):
    config = {"tools": [tool(f"wipe{n}", backend.url, "DELETE") for n in range(9)]}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(config))
    words = ("apply", tmp_path, "--dry-run", "--url", reach.url)
    few, every = (reach.cli(*words, *more, key=reach.admin_key).stdout for more in ((), ("--all",)))
    assert "warning (9) " in few and (few.count("' is destructive"), every.count("' is destructive")) == (3, 9)
    reach.configure(config)
    logged = [line for line in reach.log.read_text().splitlines() if "'wipe" in line and "no policy guards" in line]
    assert len(logged) == 3 and "of_its_kind" in logged[0]
