"""A recorded store, put where a gateway will find it."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from core.base.settings import Settings
from core.store import schema
from core.store.database import database_url
from core.store.tables import calls
from tests.released.release import FOLDER
from tests.support.routes import store_of

# A recording is older than any retention, sooner or later.
KEEP_ALL = {"result_retention_days": 36_500, "audit_retention_days": 36_500}


def recorded_store(format):
    store = sqlite3.connect(":memory:")
    store.executescript((FOLDER / format / "store.sql").read_text(encoding="utf-8"))
    return closing(store)


def postpone(reach):
    """Give each open call another day. As recorded, their deadlines pass within minutes or days."""
    with store_of(reach) as connection:
        connection.execute(calls.update().where(calls.c.ended_at.is_(None)).values(deadline=time.time() + 86_400))


def rows_by_table(store):
    found = {}
    for (table,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        rows = store.execute(f"SELECT * FROM {table}")
        found[table] = [dict(zip((it[0] for it in rows.description), row, strict=True)) for row in rows]
    return found


def copy_to_folder(store, data):
    data.mkdir(parents=True)
    store.commit()
    with closing(sqlite3.connect(data / "store.db")) as file:
        store.backup(file)


def copy_to_postgres(store, dsn):
    """Migrates only as far as the recording was, and leaves the rest to the code under test."""
    tables = rows_by_table(store)
    (revision,) = tables.pop("alembic_version")
    engine = create_engine(database_url(Settings(db_dsn=dsn)))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(schema.__file__).with_name("migrations")))
        command.upgrade(config, revision["version_num"])
    engine.dispose()
    with psycopg.connect(dsn) as connection:
        for table, rows in tables.items():
            for row in rows:
                columns = ", ".join(f'"{name}"' for name in row)
                # PostgreSQL casts text to the column's type, but no integer to a boolean.
                values = [str(it) if isinstance(it, int) else it for it in row.values()]
                connection.execute(f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(row))})", values)
