import pytest

from tests.support.postgres import postgres_server
from tests.support.s3 import s3_server


@pytest.fixture(scope="package")
def new_database():
    with postgres_server() as make:
        yield make


@pytest.fixture(scope="package")
def s3():
    with s3_server() as server:
        yield server
