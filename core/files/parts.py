"""A file as it is stored: numbered parts, each encrypted under a key that only this file has."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterable

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# Stored files are read by this size, so it never changes.
PART_BYTES = 2**20


def part_names(file_id: str, size: int) -> list[str]:
    return [part_name(file_id, number) for number in range(-(-size // PART_BYTES))]


def part_name(file_id: str, number: int) -> str:
    return f"{file_id}.{number}"


async def in_parts(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
    held = bytearray()
    async for chunk in chunks:
        view = memoryview(chunk)
        while view:
            room = PART_BYTES - len(held)
            held += view[:room]
            view = view[room:]
            if len(held) == PART_BYTES:
                yield bytes(held)
                held.clear()
    if held:
        yield bytes(held)


class Cipher:
    """A part's number is its nonce, so parts cannot change places."""

    def __init__(self, key: bytes | None = None) -> None:
        self.key = key or AESGCM.generate_key(256)
        # Of all that has been encrypted.
        self.digest = hashlib.sha256()
        self._cipher = AESGCM(self.key)

    def encrypt(self, number: int, plain: bytes) -> bytes:
        self.digest.update(plain)
        return self._cipher.encrypt(number.to_bytes(12), plain, None)

    def decrypt(self, number: int, sealed: bytes) -> bytes:
        return self._cipher.decrypt(number.to_bytes(12), sealed, None)
