"""The cluster files, and what recray reads from an autoscaler's config. No Ray process starts."""

import json
from types import SimpleNamespace

import psutil
import pytest
import torch
import yaml

import recray
from recray.cluster import storage
from recray.cluster.autoscaler import Autoscaling, NodeType
from recray.cluster.devices import can_use_gpu
from recray.cluster.session import Cluster
from recray.cluster.waiting import Wait
from tests.cluster.nodes import ROOT
from tests.support import free_port


@pytest.fixture
def config():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def test_cluster_yaml_fits_rays_schema_and_is_closed(config):
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(config))
    assert config["provider"]["use_internal_ips"]
    for node_type in config["available_node_types"].values():
        # Ray would pick an image whose driver is too old, and open SSH to everyone.
        assert {"ImageId", "SecurityGroupIds"} <= set(node_type["node_config"])
    starts = [line for key in ("head", "worker") for line in config[f"{key}_start_ray_commands"] if "ray start" in line]
    assert [("RAY_AUTH_MODE=token" in line, "0.0.0.0" in line) for line in starts] == [(True, False)] * 2


def test_the_head_alone_may_start_nodes_and_give_them_their_role(config):
    def rights(role):
        statements = json.loads((ROOT / f"jobs/cluster/{role}-policy.json").read_text())["Statement"]
        listed = [(s["Action"] if isinstance(s["Action"], list) else [s["Action"]], s["Resource"]) for s in statements]
        return {action: resource for actions, resource in listed for action in actions}

    worker_profile = config["available_node_types"]["gpu"]["node_config"]["IamInstanceProfile"]["Name"]
    assert {"ec2:RunInstances", "ec2:CreateTags", "ec2:TerminateInstances", *rights("worker")} <= set(rights("head"))
    assert rights("head")["iam:PassRole"].endswith(f"role/{worker_profile}")
    assert all(action.startswith("s3:") for action in rights("worker"))


def test_cluster_yaml_grows_to_four_gpu_nodes(config):
    from ray.autoscaler._private.util import prepare_config

    for form in (config, prepare_config(config)):  # `ray up` fills in defaults
        assert [node["GPU"] for node in Autoscaling.of_file(form).largest("GPU")] == [1] * 4


def test_the_clusters_limit_holds_over_all_node_types():
    types = {
        "head": {"resources": {"CPU": 64, "GPU": 8}},
        "cpu": {"resources": {"CPU": 32}},
        "gpu": {"resources": {"CPU": 8, "GPU": 2}, "max_workers": 1},
        "unused": {"resources": {"GPU": 4}, "max_workers": 0},
    }
    found = Autoscaling.of_file({"max_workers": 2, "head_node_type": "head", "available_node_types": types})
    assert found.largest("GPU") == [{"CPU": 8, "GPU": 2}, {"CPU": 32}]
    assert found.largest("CPU") == [{"CPU": 32}] * 2
    assert Autoscaling.of_file({}).types == ()


def test_node_types_that_a_platform_reports_are_read():
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    report = ClusterConfig()
    report.node_group_configs.add(name="headgroup", resources={"CPU": 4}, max_count=1)
    report.node_group_configs.add(name="gpu", resources={"GPU": 1}, max_count=3)
    assert Autoscaling.of_report(report).types == (NodeType({"GPU": 1}, most=3),)


@pytest.mark.parametrize(
    ("path", "own"), [("/home/ray/runs", True), ("/volume/runs", True), ("/mnt/efs/runs", False), ("/mnt/efs2", True)]
)
def test_only_a_network_mount_can_be_shared_with_nodes_to_come(monkeypatch, path, own):
    mounts = {"/": "overlay", "/volume": "ext4", "/mnt/efs": "nfs4"}
    listed = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    assert storage.on_own_disk(path) is own


def test_a_gpu_is_used_only_if_it_is_booked_and_works(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert (can_use_gpu(booked=0, wanted="auto"), can_use_gpu(booked=1, wanted="auto")) == (False, True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not can_use_gpu(booked=1, wanted="auto")
    with pytest.raises(recray.InputError, match="driver"):
        can_use_gpu(booked=1, wanted="cuda")


@pytest.mark.parametrize("limit", ["soon", "0", "-5", "nan"])
def test_a_senseless_limit_on_waits_is_refused(monkeypatch, limit):
    monkeypatch.setenv("RECRAY_WAIT_SECONDS", limit)
    with pytest.raises(recray.InputError, match="RECRAY_WAIT_SECONDS"):
        Wait("a GPU")


def test_a_head_that_is_down_is_reported_at_once(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with pytest.raises(recray.RecrayError, match="Can't join"), Cluster(None) as cluster:
        cluster.nodes()
