"""Independent random streams from one seed, so that nothing needs a global generator."""

import random
import zlib
from typing import Any

import numpy as np


def derive_seed(seed: int, *path: str | int) -> int:
    """The seed of the part named by `path`, such as ("environment", 3).

    Unlike `seed + i`, runs with neighbouring seeds share no stream.
    """
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])


def seed_globals(seed: int) -> None:
    """Seed the generators that users' environments often draw from. We never do."""
    random.seed(derive_seed(seed, "random"))
    np.random.seed(derive_seed(seed, "numpy"))  # noqa: NPY002


def global_states() -> dict[str, Any]:
    """Where those generators stand, as plain data."""
    name, keys, *rest = np.random.get_state()  # noqa: NPY002
    return {"random": random.getstate(), "numpy": [name, np.asarray(keys).tolist(), *rest]}


def resume_globals(states: dict[str, Any]) -> None:
    """Put them back, from `global_states` as JSON gives it."""
    version, words, gaussian = states["random"]
    random.setstate((version, tuple(words), gaussian))
    np.random.set_state(tuple(states["numpy"]))  # noqa: NPY002
