"""Encryption between the receivers of a room. The server relays their messages without a key."""

import hmac
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from psan_flwr.errors import DataError

_SHORTEST_SECRET = 32  # bytes
_KEY_BYTES = 64  # AES-256 in SIV mode


def read_secret(path: Path) -> bytes:
    """Read the secret that a deployment's receivers share."""
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise DataError(f"can't read its neighbour key {path}: {error.strerror}") from error
    if len(secret) < _SHORTEST_SECRET:
        raise DataError(f"has a neighbour key of fewer than {_SHORTEST_SECRET} bytes in {path}")
    return secret


def pseudonym(secret: bytes, text: str) -> str:
    """Return a replacement for `text` that is the same for everyone who has the secret."""
    return hmac.new(secret, f"pseudonym {text}".encode(), "sha256").hexdigest()[:16]


@dataclass(frozen=True)
class RoomCipher:
    """Authenticated encryption with AES-SIV, which needs no nonce and so no state at a node.

    `context` is authenticated too, so the server can't pass a message off as another receiver's,
    or as one with another purpose.
    """

    secret: bytes = field(repr=False)
    room: str

    def encrypt(self, content: bytes, *context: str) -> str:
        """Return `content` compressed and encrypted, as text."""
        encrypted = self._cipher().encrypt(zlib.compress(content), [repr(context).encode()])
        return b64encode(encrypted).decode()

    def decrypt(self, text: str, *context: str) -> bytes:
        """Undo `encrypt`, which must have had the same key and context."""
        try:
            content = self._cipher().decrypt(b64decode(text), [repr(context).encode()])
        except (InvalidTag, ValueError):
            raise DataError(
                "can't decrypt a message from its room. The message was altered, or the "
                "receiver's neighbour key or room has changed since the run began"
            ) from None
        return zlib.decompress(content)

    def _cipher(self) -> AESSIV:
        derivation = HKDF(hashes.SHA256(), _KEY_BYTES, None, f"room {self.room}".encode())
        return AESSIV(derivation.derive(self.secret))
