"""A real Gitea on loopback. Import the `gitea` fixture into a test module to use it."""

import secrets
import signal
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest

from app.embedded.ports import free_port
from tests.support.unprivileged import sandbox

USER = "tester"
CONFIG = """\
RUN_MODE = prod
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


@dataclass(frozen=True)
class Gitea:
    """`token` is an admin's, sent as `Authorization: token …`. The API's description is at `/swagger.v1.json`."""

    url: str
    token: str
    user: str = USER

    @property
    def api_url(self):
        return f"{self.url}/api/v1"

    def get(self, path):
        """Ask Gitea itself, not the gateway."""
        return httpx.get(self.api_url + path, headers={"Authorization": f"token {self.token}"}, timeout=30)

    def post(self, path, body):
        headers = {"Authorization": f"token {self.token}"}
        return httpx.post(self.api_url + path, json=body, headers=headers, timeout=30).raise_for_status().json()

    def add_person(self, name):
        """Gives their password."""
        password = secrets.token_hex(12)
        account = {"username": name, "email": f"{name}@example.com", "password": password}
        self.post("/admin/users", {**account, "must_change_password": False})
        return password

    def add_oauth_client(self, name, redirect_uri):
        """Gives the keys of a `user_auth` block."""
        asked = {"name": name, "redirect_uris": [redirect_uri], "confidential_client": True}
        made = self.post("/user/applications/oauth2", asked)
        return {
            "type": "oauth2",
            "authorize_url": f"{self.url}/login/oauth/authorize",
            "token_url": f"{self.url}/login/oauth/access_token",
            "client_id": made["client_id"],
            "client_secret": made["client_secret"],
        }


@contextmanager
def gitea_server():
    with sandbox() as box:
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        config = box.folder / "app.ini"
        config.write_text(CONFIG.format(folder=box.folder, port=port))
        # Gitea writes the secrets that it makes back into this file.
        config.chmod(0o666)
        command = [box.program("gitea", "gitea"), "--config", config, "--work-path", box.folder]
        box.run(*command, "migrate")
        account = ["--username", USER, "--password", secrets.token_hex(12), "--email", f"{USER}@example.com"]
        box.run(*command, "admin", "user", "create", "--admin", "--must-change-password=false", *account)
        token = box.run(*command, "admin", "user", "generate-access-token", "-u", USER, "--scopes", "all", "--raw")

        def answers():
            try:
                return httpx.get(f"{url}/api/healthz").is_success
            except httpx.TransportError:
                return False

        with box.serve(*command, "web", ready=answers, stop_signal=signal.SIGTERM):
            yield Gitea(url, token.split()[-1])


@pytest.fixture(scope="session")
def gitea():
    with gitea_server() as server:
        yield server
