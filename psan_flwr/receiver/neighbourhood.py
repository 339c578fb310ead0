"""What one receiver encrypts for the other receivers of its room, and reads from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from psan_flwr.data.alignment import Alignment, Inventory, align
from psan_flwr.data.timeline import ClockOffset
from psan_flwr.errors import DataError
from psan_flwr.receiver.encryption import RoomCipher
from psan_flwr.storage import Arrays
from psan_flwr.teaching.neighbours import Votes

_ALIGNMENT, _INVENTORY = TypeAdapter(Alignment), TypeAdapter(Inventory)


@dataclass(frozen=True)
class Neighbourhood:
    """One receiver's encrypted channel to the other receivers of its room."""

    name: str
    room: str
    secret: bytes | None
    """None at a deployed node that has no neighbour key. Such a node sends nothing."""

    def decrypt_alignment(self, encrypted: str) -> Alignment:
        """Return its room's alignment."""
        return _decrypted_alignment(self._cipher, encrypted)

    def encrypt_inventory(self, inventory: Inventory) -> str:
        """Encrypt the description of its captures."""
        return self._cipher.encrypt(_INVENTORY.dump_json(inventory), "inventory", self.name)

    def align(
        self, inventories: Mapping[str, str], earlier: Alignment, merges_sessions: bool
    ) -> tuple[str, dict[str, ClockOffset]]:
        """Merge the room's inventories. Return its encrypted alignment, and the wrong clocks."""
        decrypted = {
            name: _INVENTORY.validate_json(self._cipher.decrypt(text, "inventory", name))
            for name, text in inventories.items()
        }
        alignment, clocks = align(earlier, decrypted, checks_clocks=bool(self.room))
        if not merges_sessions:
            alignment = replace(alignment, sessions={})
        encrypted = self._cipher.encrypt(_ALIGNMENT.dump_json(alignment), "alignment")
        return encrypted, clocks

    def encrypt_movements(self, ids: NDArray[np.int64], run: str) -> str:
        """Encrypt the IDs of the movements that it asks its neighbours about."""
        return self._encrypt({"ids": ids}, "movements", run)

    def decrypt_movements(
        self, encrypted: Mapping[str, str], run: str
    ) -> Sequence[NDArray[np.int64]]:
        """Return the IDs of the movements that each neighbour asks about."""
        return [arrays["ids"] for arrays in self._decrypt(encrypted, "movements", run).values()]

    def encrypt_votes(self, votes: Votes, run: str) -> str:
        """Encrypt its predictions."""
        return self._encrypt(votes.arrays(), "votes", run)

    def decrypt_votes(self, encrypted: Mapping[str, str], run: str) -> dict[str, Votes]:
        """Return each neighbour's predictions."""
        decrypted = self._decrypt(encrypted, "votes", run)
        return {name: Votes.from_arrays(arrays) for name, arrays in decrypted.items()}

    def _encrypt(self, arrays: Arrays, purpose: str, run: str) -> str:
        return self._cipher.encrypt(safetensors.numpy.save(arrays), purpose, run, self.name)

    def _decrypt(
        self, encrypted: Mapping[str, str], purpose: str, run: str
    ) -> Mapping[str, Arrays]:
        return {
            name: safetensors.numpy.load(self._cipher.decrypt(text, purpose, run, name))
            for name, text in encrypted.items()
        }

    @property
    def _cipher(self) -> RoomCipher:
        if self.secret is None:
            raise DataError("has no neighbour key, and this run needs the one that it began with")
        return RoomCipher(self.secret, self.room)


@lru_cache(maxsize=8)  # every receiver of a room is sent the same one
def _decrypted_alignment(cipher: RoomCipher, encrypted: str) -> Alignment:
    return _ALIGNMENT.validate_json(cipher.decrypt(encrypted, "alignment"))
