"""All that a recording holds, with its archives unpacked and its payloads decrypted."""

import base64
import re
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress

from cryptography.exceptions import InvalidTag

from core.base.vault import Vault
from tests.released.release import SECRET

_SQL_BLOB = re.compile(r"X'([0-9A-F]+)'")
_PAYLOAD = re.compile(r'"data": ?"([^"]+)"')


def texts(folder):
    """Pairs of a file's name and a text in it."""
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as archive:
                yield from ((file.name, archive.read(name).decode("latin-1")) for name in archive.namelist())
                text = _dump(archive.read("store.db"))
        else:
            text = file.read_text(encoding="utf-8")
        blobs = [bytes.fromhex(blob) for blob in _SQL_BLOB.findall(text)]
        if file.parent.name == "histories":
            blobs += map(base64.b64decode, _PAYLOAD.findall(text))
        # Without the ciphertext, in which any short word turns up by chance.
        yield file.name, _PAYLOAD.sub("", text)
        yield from ((file.name, _opened(blob)) for blob in blobs)


def _dump(database):
    with closing(sqlite3.connect(":memory:")) as connection:
        # Bytes 18 and 19 ask for a write-ahead log, which a database in memory cannot have.
        connection.deserialize(database[:18] + b"\1\1" + database[20:])
        return "\n".join(connection.iterdump())


def _opened(blob):
    """Temporal's own markers are not encrypted, and only a version's files are compressed."""
    with suppress(InvalidTag, ValueError, zlib.error):
        blob = Vault(SECRET).unseal(blob)
        blob = zlib.decompress(blob)
    return blob.decode("latin-1")
