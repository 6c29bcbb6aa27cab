"""What a data set's size costs: the memory to load it, and the time of an update.

python benchmarks/dataset_size.py
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
from common import megabytes, provenance, save

SIZES, EPISODE, TURNS = (1_000_000, 10_000_000), 1000, 20


def write(path: Path, rows: int) -> float:
    """Noise in the spaces of OGBench's ant. Returns its size in MB."""
    random = np.random.default_rng(0)
    arrays = {
        "observations": random.random((rows, 29), "f"),
        "actions": random.random((rows, 8), "f"),
    }
    np.savez(path, terminals=np.arange(1, rows + 1) % EPISODE == 0, **arrays)
    return round(path.stat().st_size / 1e6)


def race(paths: list[Path]) -> dict[str, list[float]]:
    """Load each, and let IQL take turns on them."""
    import torch

    from hrl import RLAlgorithm
    from hrl.iql import FeedForwardPolicy

    torch.set_num_threads(1)
    policies, peaks = [], []
    for path in paths:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        algorithm = RLAlgorithm(FeedForwardPolicy, "ogbench:antmaze-medium-v0", dataset=str(path))
        algorithm.learn(1, seed=0)
        policies.append(algorithm._policy)
        peaks.append(megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))

    def turn(policy) -> float:
        started = time.thread_time()
        for _ in range(20):
            policy.update(0)
        return 50 * (time.thread_time() - started)

    turns = [[turn(policy) for policy in policies] for _ in range(TURNS)]
    return {
        "peak_rise_mb": peaks,
        "update_ms": [round(median(x), 2) for x in zip(*turns, strict=True)],
    }


if __name__ == "__main__":
    result = provenance() | {"rows": SIZES}
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        paths = [Path(folder, f"{rows}.npz") for rows in SIZES]
        result["file_mb"] = list(pool.map(write, paths, SIZES))
        result |= pool.submit(race, paths).result()
    save("dataset_size", result)
    print(result)
