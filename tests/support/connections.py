"""The service of connections with no gateway around it. Each `Process` on one store stands for a replica."""

import contextlib
from urllib.parse import parse_qsl, urlsplit

from activities.adapters.common.credentials import Credentials, TlsFiles
from core.base.settings import Settings
from core.base.vault import Vault
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.connections.service import Connections
from core.store.database import Store
from core.store.schema import upgrade

TENANT = "acme"
VAULT = Vault("the secret of the store")
_TRUST = Credentials()


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def token_of(link):
    return link.rpartition("/")[2]


class Process(Connections):
    def __init__(self, store, vault):
        self.store, self.live = store, LiveCatalog()
        super().__init__(
            Settings(), self.live, store, vault, lambda files: _TRUST.context_for(TlsFiles(*files), public_too=True)
        )

    def serve(self, *targets):
        self.live.current = Catalog(targets={target.name: target for target in targets})

    async def opened(self, user, target, return_url=None):
        self.serve(target)
        return await self.open_link(token_of(await self.link(TENANT, user, target, return_url)))

    async def granted(self, provider, user, target, *, by=None, return_url=None):
        """`by` is who signs in at the provider, where that is not the user of the link."""
        opened = await self.opened(user, target, return_url)
        return await self.callback(query_of(provider.sign_in(opened.authorize_url, by or user)), opened.browser)

    async def connect(self, provider, user, target):
        await self.confirm(TENANT, user, (await self.granted(provider, user, target)).code)
        return await self.require(TENANT, user, target)

    async def attempt(self, user, target, timeout_s=30):
        return await self.login(TENANT, user, target, await self.require(TENANT, user, target), timeout_s)


@contextlib.asynccontextmanager
async def process(url, vault=VAULT):
    store = Store(url)
    await store.write(upgrade)
    connections = Process(store, vault)
    try:
        yield connections
    finally:
        await connections.aclose()
        await store.aclose()
