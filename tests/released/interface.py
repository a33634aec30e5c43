"""What programs and files are written against, described so that two releases can be compared.

A description maps each name to its facts. A name is a path with spaces, such as `keys create --role`.
Run as a script, it prints the description of whichever code is on the import path. So it imports by the paths of the
first release, which every release has.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import sys
import typing
from enum import Enum, EnumType
from pathlib import Path

import typer.main
from core.settings import Settings
from pydantic import BaseModel

import agent_reach
from app.cli.main import app
from app.console import mounting
from app.console.pages import entrance
from core.catalog.chains import Chain
from core.catalog.entries import RouteEntry
from core.catalog.kinds import built_in_kinds
from core.catalog.sections import SECTIONS, SETTINGS
from core.catalog.selection import Selection
from core.catalog.targets import Target
from core.catalog.tools import Tool

PACKAGES = ("activities", "agent_reach", "app", "core", "eval", "manifests", "workflows")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def breaks(old, new):
    """Each way in which something that was written against `old` fails against `new`."""
    for name, was in old.items():
        if (now := new.get(name)) is None:
            yield f"{name} is gone"
            continue
        if "any" not in now.get("takes", ["any"]) and (lost := set(was.get("takes", ())) - set(now["takes"])):
            yield f"{name} does not take {', '.join(sorted(lost))}"
        if now.get("required") and not was.get("required"):
            yield f"{name} is required"
        for fact in ("position", "value", "default", "variable"):
            if was.get(fact) is not None and now.get(fact) != was[fact]:
                yield f"{name} has the {fact} {now.get(fact)!r}, not {was[fact]!r}"
        for bounds, narrower in ((_LOWER, lambda a, b: a > b), (_UPPER, lambda a, b: a < b)):
            for bound in now.keys() & bounds:
                if bound not in was or narrower(now[bound], was[bound]):
                    yield f"{name} has a narrower {bound}"
    for name in new.keys() - old.keys():
        if new[name].get("required") and name.rpartition(" ")[0] in old:
            yield f"{name} is new and required"


def modules():
    """Each module, with the public names that it defines. A migration is run by Alembic, and never imported."""
    found = {}
    for package in PACKAGES:
        folder = Path(importlib.import_module(package).__file__).parent
        for file in sorted(folder.rglob("*.py")):
            parts = (package, *file.relative_to(folder).with_suffix("").parts)
            if "migrations" not in parts:
                found[".".join(parts).removesuffix(".__init__")] = sorted(set(_defined(file)))
    return found


def _defined(file):
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names = [node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            source = ast.unparse(node)
            if any(maker in source for maker in ("get_logger(", "TypeVar(", "ParamSpec(")):
                continue
            stored = (it for target in getattr(node, "targets", None) or [node.target] for it in ast.walk(target))
            names = [it.id for it in stored if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)]
            names = ast.literal_eval(node.value) if names == ["__all__"] else names
        else:
            continue
        yield from (name for name in names if not name.startswith("_"))


def sdk(names_by_module):
    found = {}
    for module, names in names_by_module.items():
        for name in names if module.partition(".")[0] == agent_reach.__name__ else ():
            thing = getattr(importlib.import_module(module), name, None)
            if inspect.isclass(thing) and thing.__module__.startswith(agent_reach.__name__):
                found |= _members(f"{module}.{name}", thing)
            elif inspect.isfunction(thing):
                found |= _signature(f"{module}.{name}", thing)
    # A class that the package exports is described once, under the name that programs use.
    exported = {f"{getattr(agent_reach, name).__module__}.{name}" for name in names_by_module["agent_reach"]}
    return {name: facts for name, facts in found.items() if name.partition(" ")[0] not in exported}


def _members(path, kind):
    found = {path: {}}
    if issubclass(kind, Enum):
        return found | {f"{path} {member.name}": {"value": member.value} for member in kind}
    own = [base for base in kind.__mro__ if base.__module__.startswith("agent_reach")]
    if issubclass(kind, BaseModel):
        found |= {f"{path} {name}": _facts(required=it.is_required()) for name, it in kind.model_fields.items()}
    elif dataclasses.is_dataclass(kind):
        found |= _signature(path, kind)
    for base in own:
        found = {f"{path} {name}": {} for name in inspect.get_annotations(base) if name[0] != "_"} | found
        for name in vars(base):
            if name == "model_config" or (name[0] == "_" and name not in ("__init__", "__enter__", "__aenter__")):
                continue
            member = getattr(kind, name, None)
            # One of the clients' operations has the signature of its flow.
            member = getattr(member, "flow", member)
            if inspect.isfunction(member) or inspect.ismethod(member):
                found |= _signature(f"{path} {name}", member)
            else:
                found.setdefault(f"{path} {name}", {})
    return found


def _signature(path, function):
    found = {path: {"value": "async" if inspect.iscoroutinefunction(function) else "plain"}}
    for position, it in enumerate(inspect.signature(function).parameters.values()):
        if typing.get_origin(it.annotation) is typing.Unpack:
            found |= {f"{path} {key}": {} for key in typing.get_args(it.annotation)[0].__annotations__}
        elif it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            found[f"{path} {'*' if it.kind == it.VAR_POSITIONAL else '**'}"] = {}
        else:
            found[f"{path} {it.name}"] = _facts(
                position=None if it.kind == it.KEYWORD_ONLY else position,
                required=it.default is it.empty,
                default=it.default if isinstance(it.default, str | int | float) else None,
            )
    return found


def commands(command=None, path="agent-reach"):
    command = command or typer.main.get_command(app)
    found = {path: {}}
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    for it in command.params:
        kind = it.type_descriptor.annotation
        facts = _facts(
            takes=sorted(member.value for member in kind) if isinstance(kind, EnumType) else None,
            required=it.required,
            default=it.default if isinstance(it.default, str | int | float) else None,
            value="many" if it.multiple or it.nargs == -1 else "flag" if getattr(it, "is_flag", False) else "one",
            variable=it.envvar,
        )
        spellings = [f"#{arguments.index(it) + 1}"] if it in arguments else [*it.opts, *it.secondary_opts]
        found |= {f"{path} {spelling}": facts for spelling in spellings}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def settings():
    prefix, schema = Settings.model_config["env_prefix"], Settings.model_json_schema()
    schema["properties"] = {f"{prefix}{name}".upper(): it for name, it in schema["properties"].items()}
    return _fields("settings", schema, schema)


def configuration():
    models = {"tool": Tool, "route": RouteEntry, "target": Target, "chain": Chain, "routing": Selection}
    models |= {name: setting.model for name, setting in SETTINGS.items()}
    for name, kind in built_in_kinds().items():
        models |= {f"{name}-target": kind.options, f"{name}-operation": kind.operation}
    found = {f"section {name}": {} for name in SECTIONS}
    for name, model in models.items():
        schema = model.model_json_schema()
        found |= _fields(name, schema, schema)
    return found


def console():
    routes = (route for page in (entrance, *mounting.GUARDED) for route in page.router.routes)
    return {f"{method}:/console{route.path}": {} for route in routes for method in route.methods}


def routes(openapi):
    """From a gateway's `/openapi.json`. Of an answer, only the names of the fields count."""
    found = {}
    for url, methods in openapi["paths"].items():
        for method, operation in methods.items():
            path = f"{method.upper()}:{url}"
            found[path] = {}
            for it in operation.get("parameters", ()):
                found |= _fields(f"{path} {it['in']}:{it['name']}", it["schema"], openapi, it.get("required"))
            if body := operation.get("requestBody"):
                found |= _fields(f"{path} body", _json(body), openapi, body.get("required"))
            if answer := operation["responses"].get("200"):
                fields = _fields(f"{path} answer", _json(answer), openapi)
                found |= {name: {} for name in fields if name.count(" ") <= 3}
    return found


def _json(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _fields(path, schema, document, required=False, above=()):
    """A JSON Schema, flattened. The fields of a list's items and of a mapping's values count as its own."""
    facts, found, takes = _facts(required=required, default=schema.get("default")), {}, set()
    for form, seen in _forms(schema, document, above):
        values = form.get("enum") or ([form["const"]] if "const" in form else [])
        takes |= {*map(json.dumps, values)} or {form.get("type", "any")}
        facts |= {bound: form[bound] for bound in (*_LOWER, *_UPPER) if bound in form}
        for name, inner in form.get("properties", {}).items():
            found |= _fields(f"{path} {name}", inner, document, name in form.get("required", ()), seen)
        for inner in (form.get("items"), form.get("additionalProperties")):
            if isinstance(inner, dict):
                found = _fields(path, inner, document, above=seen) | found
    if isinstance(facts.get("default"), dict):
        # Its own fields have theirs, and there may be more of them.
        del facts["default"]
    return found | {path: {"takes": sorted(takes), **facts}}


def _forms(schema, document, above):
    if reference := schema.get("$ref"):
        if reference not in above:
            target = document
            for key in reference.split("/")[1:]:
                target = target[key]
            yield from _forms(target, document, (*above, reference))
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from _forms(choice, document, above)
    else:
        yield schema, above


def _facts(*, required=False, **facts):
    return {name: fact for name, fact in {"required": required or None, **facts}.items() if fact is not None}


if __name__ == "__main__":
    names = modules()
    parts = {"sdk": sdk(names), "commands": commands(), "settings": settings(), "configuration": configuration()}
    json.dump({"code": agent_reach.__file__, "modules": names, "console": console(), **parts}, sys.stdout)
