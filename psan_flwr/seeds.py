"""Random generators that are seeded by their purpose, so the order of work doesn't matter."""

import hashlib

import numpy as np


def stable_hash(*parts: object) -> int:
    """Hash to 64 bits, alike on every machine and in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big")


def seeded(*parts: object) -> np.random.Generator:
    """Make a generator whose stream depends on `parts` alone."""
    return np.random.default_rng(stable_hash(*parts))
