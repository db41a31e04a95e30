"""A real Ray cluster of two nodes on loopback. Prints its address and the second node's id, and ends with its input."""

import json
import sys

from outrider.study.cluster import import_ray, without_api_server

ray = import_ray(loopback=True)
from ray.cluster_utils import Cluster  # noqa: E402

NODE = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 100 << 20, "include_log_monitor": False}
QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 500}

cluster = Cluster()
with without_api_server(ray):
    cluster.add_node(**NODE, include_dashboard=False, no_monitor=True, _system_config=QUICK_TO_NOTICE)
second = cluster.add_node(**NODE)
print(json.dumps({"address": cluster.address, "raylet": second.all_processes["raylet"][0].process.pid}), flush=True)
sys.stdin.read()
cluster.shutdown()
