"""The Compose file, as far as it can be checked without a Docker engine."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from app.embedded.programs import find_program
from core.base.settings import Settings

ROOT = Path(__file__).parent.parent
SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "QDRANT_API_KEY", "AGENT_REACH_SECRET_KEY")


def compose_config(*given):
    env = {"PATH": os.environ["PATH"], **dict.fromkeys(given, "made-up-for-this-test")}
    command = [find_program("docker-compose", "docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def test_every_service_is_pinned_checked_and_closed_to_other_machines():
    checked = compose_config(*SECRETS)
    assert checked.returncode == 0, checked.stderr
    services = json.loads(checked.stdout)["services"]
    assert set(services) == {"gateway", "worker", "postgres", "temporal", "temporal-ui", "redis", "qdrant"}
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert "healthcheck" in service or name == "gateway"
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    names = {name.removeprefix("AGENT_REACH_").lower() for name in services["worker"]["environment"]}
    assert names <= set(Settings.model_fields)


@pytest.mark.parametrize(
    ("mounted", "named", "used"), [(True, "", "config.yaml"), (False, "", ""), (True, "own.yaml", "own.yaml")]
)
def test_the_image_serves_a_mounted_configuration_unless_another_is_named(tmp_path, mounted, named, used):
    script = (ROOT / "deploy" / "entrypoint.sh").read_text().replace("/etc/agent-reach/", "")
    (program := tmp_path / "agent-reach").write_text('#!/bin/sh\necho "$1:$AGENT_REACH_CONFIG"')
    program.chmod(0o700)
    if mounted:
        (tmp_path / "config.yaml").touch()
    env = {"PATH": str(tmp_path), "AGENT_REACH_CONFIG": named}
    said = subprocess.check_output(["/bin/sh", "-c", script, "entrypoint", "serve"], cwd=tmp_path, env=env, text=True)
    assert said == f"serve:{used}\n"


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    checked = compose_config(*set(SECRETS) - {missing})
    assert (checked.returncode != 0, missing in checked.stderr) == (True, True)
