import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from activities.adapters.common.clients import Clients
from activities.adapters.common.settings import resolve_url
from core.base.variables import Variables
from core.catalog.compile import load_catalog
from core.catalog.problems import BrokenConfiguration

ROOT = Path(__file__).parents[2]
SQL = {"type": "sql", "url": "sqlite:///shop.db"}
AMQP = {"type": "amqp", "url": "amqp://127.0.0.1"}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({**SQL, "statement": "delete from a; delete from b"}, "one statement"),
        ({**SQL, "statement": "COMMIT"}, "transaction"),
        ({**SQL, "statement": "select 'open"}, "never closed"),
        ({**SQL, "statement": "-- nothing"}, "is empty"),
        ({**SQL, "statement": "select :nmae", "input_schema": {"name": {"type": "string"}}}, "'nmae'"),
        ({**SQL, "url": "shop.db", "statement": "select 1"}, "sqlite:////PATH"),
        ({"type": "command", "argv": ["{program}"]}, "never choose what runs"),
        ({"type": "command", "argv": "ls -l"}, "one item for each word"),
        ({"type": "command", "argv": ["/bin/bash", "-lc", "echo {text}"]}, "run as code"),
        ({"type": "command", "argv": ["env", "python3", "-c", "print('{text}')"]}, "run as code"),
        ({"type": "command", "argv": ["ls", "--{option}"]}, "cannot name an option"),
        ({"type": "grpc", "url": "grpc://127.0.0.1:1", "method": "Add"}, "package.Service/Method"),
        ({"type": "grpc", "url": "grpc://127.0.0.1:1", "method": "a.B/C", "tls": {"ca_file": "a"}}, "grpcs://"),
        ({"type": "redis_stream", "url": "redis://127.0.0.1", "stream": "{key}"}, "fixed start"),
        ({"type": "redis_stream", "url": "http://127.0.0.1", "stream": "a"}, "redis://"),
        ({**AMQP, "queue": "a", "exchange": "b"}, "either"),
        ({**AMQP, "routing_key": "{queue}"}, "placeholder"),
    ],
)
def test_a_mistake_is_reported_when_the_configuration_is_read(tmp_path, keys, complaint):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"tools": [{"name": "t", "description": "A tool.", **keys}]}))
    with pytest.raises(BrokenConfiguration, match=re.escape(complaint)):
        load_catalog(tmp_path)


@pytest.mark.parametrize(
    ("keys", "budget_ms"),
    [
        ({"type": "agent", "url": "http://127.0.0.1:1"}, 86_400_000),
        ({"type": "agent", "url": "http://127.0.0.1:1", "budget_ms": 30_000}, 30_000),
        ({"endpoint": "http://127.0.0.1:1", "action": "submit_task"}, 86_400_000),
        ({"endpoint": "http://127.0.0.1:1"}, 30_000),
    ],
)
def test_a_task_has_a_day_unless_it_says_otherwise(tmp_path, keys, budget_ms):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"tools": [{"name": "t", "description": "A tool.", **keys}]}))
    assert load_catalog(tmp_path).tools["t"].budget_ms == budget_ms


def test_the_manuals_examples_compile_and_cover_every_type(tmp_path):
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/targets.md").read_text(), re.DOTALL)):
        (tmp_path / f"{number}.yaml").write_text(block)
    types = {target.type for target in load_catalog(tmp_path).targets.values()}
    assert types >= {"sql", "command", "grpc", "redis_stream", "amqp"}


WITHOUT_EXTRAS = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["grpc", "aio_pika", "aiormq", "psycopg"]))
from activities.adapters.pool import Adapters
from core.catalog.targets import Target
for kind, scheme in (("grpc", "grpc"), ("amqp", "amqp"), ("sql", "postgresql")):
    print(asyncio.run(Adapters(None).probe(Target(name="a", type=kind, url=f"{scheme}://127.0.0.1:{sys.argv[1]}"))))
"""


def test_a_missing_extra_is_named(backend):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, str(backend.port)]
    said = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert re.findall(r"`(\w+)` extra", said) == ["grpc", "amqp", "postgres"]


def test_only_the_password_of_an_address_is_a_secret(monkeypatch):
    monkeypatch.setenv("WHOLE", "postgresql://shop:s%40cret@db/orders")
    monkeypatch.setenv("PART", "p@ss/word")
    monkeypatch.setenv("NAME", "orders")
    variables = Variables()
    assert resolve_url("${WHOLE}", variables) == "postgresql://shop:s%40cret@db/orders"
    assert resolve_url("amqp://shop:${PART}@db/${NAME}", variables) == "amqp://shop:p%40ss%2Fword@db/orders"
    assert variables.secrets == {"s%40cret", "s@cret", "p%40ss%2Fword", "p@ss/word"}


async def test_a_client_is_closed_once_it_is_outdated_or_idle_and_never_while_in_use():
    closed = asyncio.Queue()
    clients = Clients(closed.put, idle_s=0.01)
    with clients.use("target", "old secret", lambda: "old"):
        with clients.use("target", "new secret", lambda: "new"):
            await asyncio.sleep(0.05)
            assert closed.empty()
        assert await closed.get() == "new"
    assert await closed.get() == "old"
