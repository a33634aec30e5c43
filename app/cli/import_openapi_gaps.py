"""What the tools of an OpenAPI import will lack, and the options that supply it."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from app.cli.common import counted
from app.cli.import_report import Gap, by_reason, left_out, unset_variables
from app.cli.import_user_auth import user_auth_gaps

if TYPE_CHECKING:
    from core.openapi.importer import Imported, ImportOptions


def gaps_of(imported: "Imported", options: "ImportOptions") -> Iterator[Gap]:
    queries = [access.query for access in imported.access.values()]
    yield from unset_variables([imported.targets, queries], imported.variables)
    yield from _without_credentials(imported, options)
    yield from user_auth_gaps(imported.targets)
    if others := [tool for tool, access in imported.access.items() if access.wants_another]:
        message = f"The document wants another credential than the user's for {counted(len(others), 'tool')}."
        fix = "If the API answers 401, import those under another --name, without --user-auth."
        yield Gap("credentials", False, message, others, fix)
    yield from skipped_gaps(imported, options)
    limits = [(tool, f"{key} {it}") for tool, access in imported.access.items() for key, it in access.limits.items()]
    for reason, tools in by_reason(limits).items():
        fix = "Set its variable to a credential that lasts, or reach the API through a proxy that signs in."
        if any(imported.sign_ins.intersection(imported.access[tool].schemes) for tool in tools):
            fix = "Set its variable to a credential that lasts, or import with --user-auth, and each user signs in."
        yield Gap("scheme", False, f"The security scheme {reason}.", tools, fix)
    for reason, tools in by_reason(imported.limited).items():
        message = f"{counted(len(tools), 'tool')} can be used only in part: {reason}."
        yield Gap("partial", False, message, tools, "If that is not enough, declare a tool of your own for it.")


def skipped_gaps(imported: "Imported", options: "ImportOptions") -> Iterator[Gap]:
    locked = set(imported.locked_out)
    for reason, operations in by_reason([it for it in imported.skipped if it[0] in locked]).items():
        message = f"{counted(len(operations), 'operation')} could not be imported: {reason}."
        fix = "If the API also takes a token, or a proxy in front of it signs in, import again with one of:"
        yield Gap("scheme", True, message, operations, fix, _flags(imported, options, first="--auth none "))
    fix = "Correct the document, or declare these tools in a file of your own."
    yield from left_out([it for it in imported.skipped if it[0] not in locked], fix)


def _without_credentials(imported: "Imported", options: "ImportOptions") -> Iterator[Gap]:
    # A credential is always a variable: one that was typed out has been replaced.
    if options.auth or any("${" in value for value in (*options.headers.values(), *options.query.values())):
        return
    bare = {tool: access for tool, access in imported.access.items() if not access.schemes}
    flags = _flags(imported, options)
    undefined = [(tool, ", ".join(access.undefined)) for tool, access in bare.items() if access.undefined]
    for schemes, tools in by_reason(undefined).items():
        message = (
            f"The document never defines the security scheme {schemes}, "
            f"so {counted(len(tools), 'tool')} will send no credentials, and the API may answer 401."
        )
        yield Gap("credentials", True, message, tools, "Import again with what the API expects, such as one of:", flags)
    unasked = [tool for tool, access in bare.items() if not access.undefined]
    if len(unasked) == len(imported.access):
        message = "The document asks for no credentials, so calls will send none, and the API may answer 401."
        fix = "Import again with what the API expects, such as one of:"
        yield Gap("credentials", True, message, (), fix, [*flags, "--auth none  # if it needs none"])
    elif unasked:
        message = f"{counted(len(unasked), 'tool')} will send no credentials, as the document asks for none there."
        fix = "If the API answers 401, this sends the same credential with every call of the import:"
        uses = Counter(key for access in imported.access.values() for key in access.schemes)
        used = [key for key, _ in uses.most_common(2)]
        yield Gap("credentials", False, message, unasked, fix, [f"--auth {shlex.quote(it)}" for it in used] or flags)


def _flags(imported: "Imported", options: "ImportOptions", first: str = "") -> list[str]:
    from core.catalog.writer import variable_name

    token, key = variable_name(options.name, "token"), variable_name(options.name, "key")
    return [
        *(f"--auth {shlex.quote(scheme)}" for scheme in imported.schemes[:2]),
        f"{first}--header 'Authorization: Bearer ${{{token}}}'",
        f"{first}--query 'api_key=${{{key}}}'",
    ]
