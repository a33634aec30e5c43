"""`${VAR}`, `${VAR:-default}` and `${file:PATH}`, resolved at the moment of use."""

import os
import re
from pathlib import Path

REFERENCE = re.compile(r"\$\{(?:file:(?P<file>[^}]+)|(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?)\}")


class MissingVariable(Exception):
    pass


class Variables:
    """Resolves references, and remembers the secrets among them so that they can be struck from what comes back."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()

    def text(self, template: str) -> str:
        return REFERENCE.sub(_value, template)

    def secret(self, template: str) -> str:
        self.secrets.update(_value(reference) for reference in REFERENCE.finditer(template))
        return self.text(template)


def _value(reference: re.Match[str]) -> str:
    if path := reference["file"]:
        try:
            # Read on every use: a secret manager may have rotated it.
            return Path(path).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise MissingVariable(f"the secret file {path} cannot be read") from error
    value = os.environ.get(reference["name"]) or reference["default"]
    if value is None:
        raise MissingVariable(f"the variable {reference['name']} is not set")
    return value
