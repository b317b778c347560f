"""The nodes that a cluster's autoscaler may add. Ray has no call that lists them, so its config file is read."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from recray.base.errors import RecrayError

HEAD = "node:__internal_head__"  # a resource that only the head has
NO_LIMIT = 1024  # nodes of a type that has no limit
ANSWER_SECONDS = 300

Resources = dict[str, float]


@dataclass(frozen=True)
class NodeType:
    """One kind of worker node: the `resources` of each, and the `most` that may run at once."""

    resources: Resources
    most: int


@dataclass(frozen=True)
class Autoscaling:
    """The worker node `types` of a cluster, and the `most` nodes of all of them together. Empty on a fixed cluster."""

    types: tuple[NodeType, ...] = ()
    most: int = NO_LIMIT

    @staticmethod
    def of_file(config: dict[str, Any]) -> Autoscaling:
        """Reads `config`, the content of a file such as cluster.yaml."""
        most = config.get("max_workers", NO_LIMIT)
        types = []
        for name, node_type in config.get("available_node_types", {}).items():
            # The head's type serves for workers too only if it asks to.
            default = 0 if name == config.get("head_node_type") else most
            if count := min(node_type.get("max_workers", default), most):
                types.append(NodeType(node_type.get("resources") or {}, count))
        return Autoscaling(tuple(types), most)

    @staticmethod
    def of_report(config: Any) -> Autoscaling:
        """Reads `config`, the `ClusterConfig` message that some platforms report to Ray."""
        groups = [group for group in config.node_group_configs if group.max_count and "head" not in group.name]
        return Autoscaling(
            tuple(NodeType(dict(g.resources), g.max_count if g.max_count > 0 else NO_LIMIT) for g in groups)
        )

    def largest(self, resource: str) -> list[Resources]:
        """The worker nodes of the cluster when it has grown to have the most of `resource`."""
        nodes = [node_type.resources for node_type in self.types for _ in range(node_type.most)]
        return sorted(nodes, key=lambda node: node.get(resource, 0), reverse=True)[: self.most]


def _config_on_head() -> dict[str, Any]:
    """The file that this cluster's autoscaler was started with. Under `ray up` it is ~/ray_bootstrap_config.yaml."""
    import psutil  # Ray brings its own copy
    import ray

    logs = ray._private.worker._global_node.get_logs_dir_path()  # type: ignore[attr-defined]
    for process in psutil.process_iter(["cmdline", "cwd"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or [] if "=" in word)
        if options.get("--logs-dir") == logs and "--autoscaling-config" in options:
            file = Path(process.info["cwd"] or "", os.path.expanduser(options["--autoscaling-config"]))
            return dict(yaml.safe_load(file.read_text()))
    return {}


def read_autoscaling(ray: Any) -> Autoscaling:
    """What may be added to the cluster that `ray`, the module, is connected to."""
    if reported := ray._private.state.state.get_cluster_config():
        return Autoscaling.of_report(reported)
    on_head = ray.remote(num_cpus=0, resources={HEAD: 0.001})(_config_on_head)
    try:
        return Autoscaling.of_file(ray.get(on_head.remote(), timeout=ANSWER_SECONDS))
    except ray.exceptions.RayError as error:
        raise RecrayError(f"Can't read the cluster's node types on its head: {error}") from None
