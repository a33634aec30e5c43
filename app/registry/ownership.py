"""Who may change which part of the configuration, and the whole bundle that a part makes."""

from app.registry.boundary import trespasses
from core.auth.identity import Caller
from core.base.errors import Forbidden, InvalidRequest
from core.catalog.adapter_files import folded
from core.catalog.bundle import AdapterFile, Bundle
from core.catalog.catalog import Catalog
from core.catalog.compile import Report, compile_bundle
from core.catalog.problems import BrokenConfiguration, Problem, suggestion
from core.catalog.teams import Team
from core.registry.diff import Version


def team_for(catalog: Catalog, caller: Caller, name: str | None) -> Team | None:
    """None stands for the whole configuration. Rights come from what is published, never from what is proposed."""
    if caller.is_admin and name is None:
        return None
    teams = {team.name: team for team in catalog.teams if caller.is_admin or team.includes(caller)}
    if not teams and not caller.is_admin:
        raise Forbidden("This needs the role admin, or the role of a team.")
    if name is None and len(teams) > 1:
        raise InvalidRequest(f"team: you are in {' and '.join(teams)}; say which with --team.")
    if name is not None and name not in teams:
        raise Forbidden(f"You may act for no team named {name}{suggestion(name, teams) or '.'}")
    return teams[name or next(iter(teams))]


def part_of(bundle: Bundle, team: Team | None) -> Bundle:
    if team is None:
        return bundle
    return Bundle(
        files={name.removeprefix(team.prefix): it for name, it in bundle.files.items() if name.startswith(team.prefix)},
        adapters={tool: adapter for tool, adapter in bundle.adapters.items() if team.may_name(tool)},
    )


def with_part(whole: Bundle, team: Team, part: Bundle) -> Bundle:
    files = {name: text for name, text in whole.files.items() if not name.startswith(team.prefix)}
    adapters = {tool: adapter for tool, adapter in whole.adapters.items() if not team.may_name(tool)}
    return Bundle(
        files=files | {team.prefix + name: text for name, text in part.files.items()}, adapters=adapters | part.adapters
    )


def compile_whole(old: Version, sent: Bundle) -> tuple[Bundle, Report]:
    """An admin's files. A team's part stays as it is unless they bring that part, or no longer declare the team."""
    kept = [team for team in old.catalog.teams if not part_of(sent, team).files and part_of(old.bundle, team).files]
    while True:
        bundle = sent
        for team in kept:
            part = part_of(old.bundle, team)
            adapters = part.adapters | part_of(sent, team).adapters
            bundle = with_part(bundle, team, Bundle(files=part.files, adapters=adapters))
        report = compile_bundle(bundle, _unchanged(old.bundle, bundle))
        declared = [team for team in kept if team.name in report.declared["teams"]]
        if declared == kept:
            return bundle, report
        kept = declared


def compile_part(old: Version, team: Team, part: Bundle, *, stored: bool = False) -> tuple[Bundle, Report]:
    """`stored` says that the part comes from the store, as in a rollback."""
    bundle = with_part(old.bundle, team, part)
    report = compile_bundle(bundle, bundle.files if stored else _unchanged(old.bundle, bundle))
    if problems := [*trespasses(team, report), *_foreign_adapters(old.bundle, bundle, team, report)]:
        raise Forbidden(BrokenConfiguration(problems).message)
    return bundle, report


def _unchanged(old: Bundle, new: Bundle) -> set[str]:
    return {name for name, text in new.files.items() if old.files.get(name) == text}


def _foreign_adapters(old: Bundle, new: Bundle, team: Team, report: Report) -> list[Problem]:
    """Adapters find their tools by a loose spelling of the name, which must not cross the team's boundary."""

    def problem(adapter: AdapterFile, tool: str) -> Problem:
        return Problem(file=adapter.file, message=f"the team {team.name} may not decide what serves '{tool}'")

    tools: dict[str, list[tuple[str, bool]]] = {folded(name): [] for name in old.adapters | new.adapters}
    for name, place in report.places.items():
        tools.get(folded(name), []).append((name, place.file.name.startswith(team.prefix)))
    problems = []
    for name, adapter in (old.adapters | new.adapters).items():
        changed = old.adapters.get(name) != new.adapters.get(name)
        if changed and not team.may_name(name):
            problems.append(problem(adapter, name))
        for tool, is_own in tools[folded(name)]:
            if (changed and not is_own) or (is_own and not team.may_name(name)):
                problems.append(problem(adapter, tool))
    return problems
