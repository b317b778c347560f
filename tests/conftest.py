"""Real Ray, real DGL and a real LLM. Everything stays on loopback, once the models are downloaded."""

import os

import pytest
from hypothesis import settings

from recray.cluster.session import Cluster
from tests.support import ENCODER, LLM, FakeServer, download, write_sample

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.pop("RAY_ADDRESS", None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}


def pytest_collection_modifyitems(items):
    for item in items:
        if {"ray_cluster", "llm_model", "encoder_model"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def llm_model():
    return download(LLM)


@pytest.fixture(scope="session")
def encoder_model():
    return download(ENCODER)


@pytest.fixture(scope="module")
def ray_cluster():
    """A private cluster that the module's runs join, so that each does not start its own."""
    with Cluster(None) as cluster:
        cluster.nodes()
        yield cluster


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def server():
    with FakeServer() as fake:
        yield fake
