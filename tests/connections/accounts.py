"""Users with accounts at a target, and a scripted provider, for tests of calls that are made as a user."""

import asyncio
import contextlib
import uuid
from urllib.parse import parse_qsl, urlsplit

from activities.adapters.common.credentials import Credentials, TlsFiles
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.catalog.targets import Target
from core.connections.service import Connections
from core.store.opening import open_store, open_vault
from tests.support.backend import Answer
from tests.support.reach import Reach

DOWN = Answer(status=503)
REFUSED = Answer({"said": "who are you"}, 401)


def entry(name, target, method="GET", **keys):
    """A tool at the path `/NAME`."""
    operation = {"method": method, "path": f"/{name}"}
    return {"name": name, "description": f"The {name} tool.", "target": target["name"], "operation": operation, **keys}


def personal(name, backend, **keys):
    return {"name": name, "url": backend.url, "user_auth": {"type": "secret"}, **keys}


def token_in(hit):
    return hit.headers.get("Authorization", "").removeprefix("Bearer ")


def tokens(backend, path=None):
    return [token_in(hit) for hit in backend.hits(path)]


def query_in(url):
    return dict(parse_qsl(urlsplit(url).query))


class ScriptedProvider:
    """Its tokens are `access-NAME-1`, `access-NAME-2` and so on."""

    def __init__(self, server):
        self.server, self.expires_in, self.name, self._issued = server, 3600, uuid.uuid4().hex[:8], 0
        server.on("/token", self.issue)

    def target(self, name, backend, **keys):
        where = {"authorize_url": f"{self.server.url}/authorize", "token_url": f"{self.server.url}/token"}
        auth = {"type": "oauth2", **where, "client_id": "reach", "client_secret": "its-secret"}
        return {"name": name, "url": backend.url, "user_auth": auth, **keys}

    def token(self, number):
        return f"access-{self.name}-{number}"

    def issue(self, hit):
        self._issued += 1
        issued = {"access_token": self.token(self._issued), "refresh_token": f"refresh-{self._issued}"}
        return {**issued, "token_type": "Bearer", "expires_in": self.expires_in}

    def forms(self):
        return [dict(parse_qsl(hit.body.decode())) for hit in self.server.hits("/token")]

    @property
    def refreshes(self):
        return sum(form["grant_type"] == "refresh_token" for form in self.forms())

    def sign_in(self, authorize_url, user):
        return f"/connect/callback?code=granted&state={query_in(authorize_url)['state']}"


class User:
    """Calls through a key that many users share. Connects through the gateway's store, as another replica would."""

    def __init__(self, reach: Reach, name):
        self.reach, self.name, self.headers = reach, name, {"X-User-Id": name}

    def send(self, tool, arguments=None, **options):
        return self.reach.send(tool, arguments, headers=self.headers, **options)

    def call(self, tool, arguments=None, **options):
        return self.reach.call(tool, arguments, headers=self.headers, **options)

    def chain(self, steps, **fields):
        return self.reach.post("/v1/chains", {"steps": steps, **fields}, headers=self.headers)

    def read(self, path):
        return self.reach.request("GET", path, headers=self.headers).json()

    def give(self, target, secret):
        self._do(target, lambda it: it.set_secret("default", self.name, target["name"], secret))
        return self

    def connect(self, target, provider):
        async def sign_in(it):
            opened = await it.open_link((await it.link("default", self.name, target["name"])).rpartition("/")[2])
            pending = await it.callback(query_in(provider.sign_in(opened.authorize_url, self.name)), opened.browser)
            await it.confirm("default", self.name, pending.code)

        self._do(target, sign_in)
        return self

    def disconnect(self, target):
        assert self._do(target, lambda it: it.remove("default", self.name, target["name"]))

    def owns_link(self, target, url):
        owner = self._do(target, lambda it: it.peek_link(url.rpartition("/")[2]))
        return owner == ("default", self.name, target["name"])

    def _do(self, target, work):
        async def run():
            settings, live, trust = self.reach.settings, LiveCatalog(), Credentials()
            known = {name: target[name] for name in ("name", "type", "url", "user_auth") if name in target}
            live.current = Catalog(targets={target["name"]: Target(**known)})
            async with open_store(settings) as store:
                vault = await open_vault(store, settings)
                service = Connections(settings, live, store, vault, lambda it: trust.context_for(TlsFiles(*it)))
                async with contextlib.aclosing(service):
                    return await work(service)

        return asyncio.run(run())
