"""Encryption and keyed hashes, all derived from one secret."""

import hmac
import json
import os
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

DIGEST_LENGTH = 40
_NONCE_BYTES = 12


class Vault:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._cipher = AESGCM(self.key_for("encryption"))
        self._hash_key = self.key_for("hashing")

    def key_for(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def unseal(self, sealed: bytes) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)

    def digest(self, *parts: Any) -> str:
        """Keyed, because a plain hash of a phone number is reversed by trying them all."""
        text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
        return hmac.digest(self._hash_key, text.encode(), "sha256").hex()[:DIGEST_LENGTH]
