"""Runs a Ray cluster of two nodes until its input ends. A line of input kills the second node."""

import os
import sys
from pathlib import Path

from ray._private import ray_constants
from ray.cluster_utils import Cluster

assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray would listen beyond loopback"
assert (Path.home() / "ray_bootstrap_config.yaml").exists(), "Ray would ask where it runs"
assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == "", "Ray would report that reports are off"

cluster = Cluster()
try:
    promptly = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}
    cluster.add_node(include_dashboard=False, _system_config=promptly)
    second = cluster.add_node()
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
        print("killed", flush=True)
finally:
    cluster.shutdown()
