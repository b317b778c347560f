"""Seeds come from names, so that sharding and restarts change no draw."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """A stable fingerprint of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seed_for(*names: object) -> int:
    """A 31-bit seed that depends on the JSON values `names` alone."""
    return int(digest(*names)[:8], 16) >> 1


def rng_for(*names: object) -> np.random.Generator:
    """A generator that depends on the JSON values `names` alone."""
    return np.random.default_rng(int(digest(*names), 16))


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: scatters unsigned 64-bit integers."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def sample(values: np.ndarray, size: int, *names: object) -> np.ndarray:
    """At most `size` of the integers, in their given order. A smaller sample lies within a larger one."""
    if len(values) <= size:
        return values
    lots = mix(values.astype(np.uint64) + np.uint64(seed_for(*names) << 32))
    return values[np.sort(np.argpartition(lots, size)[:size])]
