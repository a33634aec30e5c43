import pytest

from core.base.settings import Settings
from core.store.opening import open_store
from tests.support.postgres import postgres_server
from tests.support.reach import Reach

DATABASES = ("sqlite", "postgresql")


@pytest.fixture(scope="package")
def new_database():
    with postgres_server() as make:
        yield make


@pytest.fixture(params=DATABASES)
async def store(request, tmp_path):
    """An empty store."""
    dsn = request.getfixturevalue("new_database")() if request.param == "postgresql" else None
    async with open_store(Settings(data=tmp_path, db_dsn=dsn)) as opened:
        yield opened


@pytest.fixture(scope="package")
def on_postgres(new_database, tmp_path_factory):
    with Reach(tmp_path_factory.mktemp("postgres"), {"tools": []}, db_dsn=new_database()) as gateway:
        yield gateway


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def gateway(request):
    return request.getfixturevalue("reach" if request.param == "sqlite" else "on_postgres")
