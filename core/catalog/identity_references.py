"""Text such as `${user.id}`, which looks as if it named the caller and would be sent as it is."""

import re

ROOTS = ("user", "caller", "tenant")

_PATH = rf"\s*(?P<path>(?i:{'|'.join(ROOTS)})[.\[][\w.\[\]'\"-]+)[^{{}}]*"
# `${user.id}`, `{{ user.id }}` and `${{ user.id }}`.
IDENTITY_REFERENCE = re.compile(rf"(?:\$\{{\{{?|\{{\{{){_PATH}\}}\}}?")
# Also `{user.id}`, for a place where braces hold no argument.
ANY_IDENTITY_REFERENCE = re.compile(rf"\$?\{{\{{?{_PATH}\}}\}}?")


def advice(reference: re.Match[str]) -> str:
    return (
        f"{reference[0]} is no variable, and would be sent as it is. To tell a target who calls, give it "
        "`forward_identity: true`. Or write a {placeholder} in the tool's operation, and fill that argument in an "
        f"overlay with `fixed: {{$from: {reference['path']}}}`"
    )
