"""A file's name and media type. Both are strangers' text, and both end up in headers."""

import mimetypes
import re
import unicodedata

OCTETS = "application/octet-stream"
MAX_NAME_CHARS = 200
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}(\s*;[ -~]{0,100})?", re.ASCII)


def clean_type(content_type: str | None, filename: str | None) -> str:
    if content_type and _MEDIA_TYPE.fullmatch(content_type.strip()):
        return content_type.strip()
    return mimetypes.guess_type(filename or "")[0] or OCTETS


def clean_name(filename: str | None, content_type: str) -> str:
    """No folder, and no control or direction mark, with which `a.exe` can pose as `a.pdf` before an approver."""
    name = re.split(r"[/\\]", filename or "")[-1]
    name = "".join(letter for letter in name if unicodedata.category(letter) not in ("Cc", "Cf", "Cs")).strip()
    if name.strip("."):
        return name[-MAX_NAME_CHARS:]
    return f"file{mimetypes.guess_extension(content_type.partition(';')[0].strip().lower()) or ''}"
