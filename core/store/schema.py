"""Migrations. `python -m core.store.schema "What changes"` drafts the next one from the tables."""

import importlib
import pkgutil
import sys
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, create_engine, text

from core.base.errors import SetupError
from core.store.tables import metadata

_HERE = Path(__file__).parent
_MIGRATION_LOCK = 0x5245414348


def upgrade(connection: Connection) -> None:
    """Bring the schema up to date. The caller's write transaction makes it all or nothing."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MIGRATION_LOCK})
    try:
        command.upgrade(_config(connection), "head")
    except CommandError as error:
        raise SetupError(f"The store cannot be opened; a newer release may have written it. {error}") from error


def all_tables() -> MetaData:
    for module in pkgutil.iter_modules([str(_HERE)]):
        importlib.import_module(f"core.store.{module.name}")
    return metadata


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_HERE / "migrations").replace("%", "%%"))
    return config


def _draft(message: str) -> None:
    all_tables()
    with create_engine("sqlite://").begin() as connection:
        upgrade(connection)
        config = _config(connection)
        number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
        command.revision(config, message, autogenerate=True, rev_id=f"{number:04}")


if __name__ == "__main__":
    _draft(sys.argv[1])
