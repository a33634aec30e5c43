import pytest

from tests.mcp.conformance import harness

# The first run installs the suite.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# docs/mcp.md gives the reason for each.
EXPECTED_TO_FAIL = {"2025-11-25": set(), "2026-07-28": set()}


async def test_a_server_that_passes_the_official_suite_passes_it_from_behind_the_gateway(reach, tmp_path):
    with harness.fixture_server(tmp_path) as server:
        documents, found = harness.import_fixtures(server, tmp_path), {}
        for revision in harness.REVISIONS:
            harness.put_behind(reach, documents, revision)
            found[revision] = await harness.failures_through(reach, revision)
    failed = {revision: set(scenarios) for revision, scenarios in found.items()}
    assert failed == EXPECTED_TO_FAIL, "\n".join(map(harness.described, found.values()))
