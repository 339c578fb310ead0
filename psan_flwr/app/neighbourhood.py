"""A node's side of its room: what one receiver encrypts for its neighbours, and reads from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from psan_flwr.app.rooms import Ties
from psan_flwr.app.wire import Aligned, Encrypted
from psan_flwr.data.alignment import Alignment, Inventory, align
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

    def alignment_in(self, ties: Ties) -> Alignment:
        """Return the alignment of its room, which is empty if `ties` has none."""
        for encrypted in ties.alignments.values():
            return _decrypted_alignment(self._cipher, encrypted)
        offsets = dict.fromkeys(ties.rooms, 0.0)
        return Alignment(self.room, ties.timelines.get(self.room, ()), offsets=offsets)

    def encrypt_inventory(self, inventory: Inventory) -> str:
        """Encrypt the description of its captures."""
        return self._cipher.encrypt(_INVENTORY.dump_json(inventory), "inventory", self.name)

    def align(self, inventories: Encrypted, earlier: Ties, merges_sessions: bool) -> Aligned:
        """Merge the room's inventories into its alignment, on behalf of all its receivers."""
        decrypted = {
            name: _INVENTORY.validate_json(self._cipher.decrypt(text, "inventory", name))
            for name, text in inventories.by_receiver.items()
        }
        alignment, clocks = align(self.alignment_in(earlier), decrypted)
        if not merges_sessions:
            alignment = replace(alignment, sessions={})
        encrypted = self._cipher.encrypt(_ALIGNMENT.dump_json(alignment), "alignment")
        return Aligned(alignment=encrypted, clocks=clocks)

    def encrypt_movements(self, ids: NDArray[np.int64], run: str) -> Encrypted:
        """Encrypt the IDs of the movements that it asks its neighbours about."""
        return self._encrypt({"ids": ids}, "movements", run)

    def decrypt_movements(self, encrypted: Encrypted, run: str) -> Sequence[NDArray[np.int64]]:
        """Return the IDs of the movements that each neighbour asks about."""
        return [arrays["ids"] for arrays in self._decrypt(encrypted, "movements", run).values()]

    def encrypt_votes(self, votes: Votes, run: str) -> Encrypted:
        """Encrypt its predictions."""
        return self._encrypt(votes.arrays(), "votes", run)

    def decrypt_votes(self, encrypted: Encrypted, run: str) -> dict[str, Votes]:
        """Return each neighbour's predictions."""
        decrypted = self._decrypt(encrypted, "votes", run)
        return {name: Votes.from_arrays(arrays) for name, arrays in decrypted.items()}

    def _encrypt(self, arrays: Arrays, purpose: str, run: str) -> Encrypted:
        text = self._cipher.encrypt(safetensors.numpy.save(arrays), purpose, run, self.name)
        return Encrypted(by_receiver={self.name: text})

    def _decrypt(self, encrypted: Encrypted, purpose: str, run: str) -> Mapping[str, Arrays]:
        return {
            name: safetensors.numpy.load(self._cipher.decrypt(text, purpose, run, name))
            for name, text in encrypted.by_receiver.items()
        }

    @property
    def _cipher(self) -> RoomCipher:
        if self.secret is None:
            raise DataError("has no neighbour key, and this run needs the one that it began with")
        return RoomCipher(self.secret, self.room)


@lru_cache(maxsize=8)  # every receiver of a room is sent the same one
def _decrypted_alignment(cipher: RoomCipher, encrypted: str) -> Alignment:
    return _ALIGNMENT.validate_json(cipher.decrypt(encrypted, "alignment"))
