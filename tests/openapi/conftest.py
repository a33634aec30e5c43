import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from app.cli.import_openapi import openapi
from core.catalog.compile import load_catalog


class Importing:
    """`import openapi` of small documents, as `api`, into one folder."""

    def __init__(self, folder):
        self.document, self.out = Path(folder) / "api.json", Path(folder) / "out"
        self.app = typer.Typer()
        self.app.command()(openapi)

    def write(self, paths, schemes=None, **root):
        components = {"securitySchemes": schemes or {}, **root.pop("components", {})}
        version = {} if "swagger" in root else {"openapi": "3.1.0", "components": components}
        self.document.write_text(
            json.dumps({**version, "servers": [{"url": "http://127.0.0.1:1"}], **root, "paths": paths})
        )
        return self

    def text(self, *options):
        words = [self.document, "--name", "api", "--out", self.out, *options]
        result = CliRunner().invoke(self.app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def gaps(self, *options):
        return {gap["kind"]: gap for gap in json.loads(self.text("--json", *options))["gaps"]}

    @property
    def catalog(self):
        return load_catalog(self.out)

    @property
    def files(self):
        return {file.name: file.read_bytes() for file in self.out.iterdir()}


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.delenv("AGENT_REACH_CONFIG", raising=False)
    return Importing(tmp_path)
