"""Finding calls and actions. Ids sort by time, so every index that ends in `id` also gives the order.

A step's id begins with its chain's, so it tells when the chain began, which may be days before the step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Index, RowMapping, Select, Table, select, text, union_all

from core.base.ids import first_id_at
from core.store.tables import actions, calls

# Always true. Only a query that says it can use the index, so SQLite never prefers a tenant to something narrower.
_BY_TENANT = text("kind <> ''")
Index("calls_by_tenant", calls.c.tenant, calls.c.id, sqlite_where=_BY_TENANT, postgresql_where=_BY_TENANT)
Index("actions_by_subject", actions.c.subject, actions.c.id)
for _name, _column in (("calls_by_user", calls.c.user_id), ("calls_by_error", calls.c.error_code)):
    Index(_name, _column, calls.c.id, sqlite_where=_column.is_not(None), postgresql_where=_column.is_not(None))
_IS_STEP = calls.c.parent_id.is_not(None)
Index("steps_by_time", calls.c.accepted_at, calls.c.id, sqlite_where=_IS_STEP, postgresql_where=_IS_STEP)

# The indexes, narrowest first, by the columns that they need.
_INDEXED = (
    ("id",),
    ("parent_id",),
    ("trace_id",),
    ("request_id",),
    ("session_id",),
    ("subject",),
    ("user_id",),
    ("error_code",),
    ("status",),
    ("tool",),
    ("tenant", "caller"),
    ("tenant",),
)
_ANY_ID = ("id", "parent_id", "trace_id", "request_id", "session_id")
# An id is made just before its row's time is read.
_ID_LEAD_S = 5
# Times are shown to the microsecond, and a time copied from a record must find that record.
_ROUNDING_S = 5e-7


@dataclass(frozen=True)
class Scope:
    """Whose rows a reader may see. None is anyone's."""

    tenant: str | None = None
    caller: str | None = None
    user_id: str | None = None


@dataclass(frozen=True)
class Search:
    scope: Scope
    # Column names, and the value that each must have.
    equal: Mapping[str, str] = field(default_factory=dict)
    any_id: str | None = None
    since: float | None = None
    until: float | None = None
    # In place of the rest, the steps whose chains began before `since`.
    late_steps: bool = False

    @property
    def names_an_id(self) -> bool:
        return self.any_id is not None or not self.equal.keys().isdisjoint(_ANY_ID)


def parts_of(table: Table, search: Search) -> list[Search]:
    """Searches that together find each match once, those with the higher ids first. Each has an index."""
    if table is not calls or search.since is None or search.names_an_id:
        return [search]
    return [search, replace(search, late_steps=True)]


def conditions(connection: Connection, table: Table, search: Search) -> list[Any]:
    """For one of a search's `parts_of`."""
    scope = {"tenant": search.scope.tenant, "actor" if table is actions else "caller": search.scope.caller}
    if table is not actions:
        scope["user_id"] = search.scope.user_id
    wanted = [(name, value) for name, value in (*scope.items(), *search.equal.items()) if value is not None]
    leading = () if search.any_id or search.late_steps else _narrowest(wanted)

    def column(name: str) -> ColumnElement[Any]:
        # SQLite, with no statistics, would take the index that matches most columns: a caller's million calls rather
        # than a session's ten. It uses no index for an expression.
        hidden = connection.dialect.name == "sqlite" and name not in leading
        return table.c[name].concat("") if hidden else table.c[name]

    found: list[Any] = [column(name) == value for name, value in wanted]
    if table is actions and search.scope.user_id is not None:
        # An action names no user. It is a user's if it was done to a call of theirs.
        theirs = conditions(connection, calls, Search(search.scope))
        found.append(actions.c.subject.in_(select(calls.c.id).where(*theirs)))
    if table is calls and leading == ("tenant",):
        found.append(_BY_TENANT)
    if search.any_id:
        other = table.alias()
        holders = (select(other.c.id).where(other.c[name] == search.any_id) for name in _ANY_ID)
        found.append(table.c.id.in_(union_all(*holders)))
    return found + _in_time(table, search)


def _id_of(table: Table, search: Search) -> ColumnElement[Any]:
    """For late steps an expression, which has no index: or a database might read all older calls in order of id."""
    return table.c.id.concat("") if search.late_steps else table.c.id


def _in_time(table: Table, search: Search) -> list[Any]:
    moment, row_id = table.c.accepted_at if table is calls else table.c.at, _id_of(table, search)
    found: list[Any] = []
    if search.since is not None:
        found.append(moment >= search.since - _ROUNDING_S)
        first_id = first_id_at(search.since - _ID_LEAD_S)
        if search.late_steps:
            found += [_IS_STEP, row_id < first_id]
        elif not search.names_an_id:
            found.append(row_id >= first_id)
    if search.until is not None:
        found += [row_id < first_id_at(search.until + _ID_LEAD_S), moment < search.until - _ROUNDING_S]
    return found


def _narrowest(wanted: list[tuple[str, str]]) -> tuple[str, ...]:
    # Most calls succeed, so that status narrows nothing.
    names = {name for name, value in wanted if (name, value) != ("status", "succeeded")}
    return next((columns for columns in _INDEXED if names.issuperset(columns)), ("status",))


def query(
    connection: Connection,
    table: Table,
    search: Search,
    *columns: Column[Any],
    past: str | None = None,
    oldest_first: bool = False,
) -> Select[Any]:
    """The rows that come after the id `past`."""
    found: Select[Any] = select(*(columns or table.c)).where(*conditions(connection, table, search))
    row_id = _id_of(table, search)
    if past is not None:
        found = found.where(row_id > past if oldest_first else row_id < past)
    return found.order_by(row_id if oldest_first else row_id.desc())


def find(
    connection: Connection,
    table: Table,
    search: Search,
    *columns: Column[Any],
    limit: int,
    past: str | None = None,
    oldest_first: bool = False,
) -> list[RowMapping]:
    rows: list[RowMapping] = []
    for part in parts_of(table, search)[:: -1 if oldest_first else 1]:
        if len(rows) < limit:
            found = query(connection, table, part, *columns, past=past, oldest_first=oldest_first)
            rows += connection.execute(found.limit(limit - len(rows))).mappings()
    return rows
