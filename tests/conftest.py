"""Real Ray, real DGL and a real LLM. Everything stays on loopback, once the models are downloaded."""

import atexit
import os
import sys

import pytest
from hypothesis import settings

from recray.cluster.session import Cluster
from tests.support import ENCODER, LLM, FakeServer, download, write_sample

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.pop("RAY_ADDRESS", None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}


FINISHED = []


def pytest_sessionfinish(session):
    FINISHED.append(session)


@atexit.register  # before Ray's handlers, so that it runs after them
def skip_native_destructors():
    """One of DGL's closes descriptor 0. If a stale gRPC channel of Ray's then gets it for a socket, gRPC aborts."""
    if FINISHED and "dgl" in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(FINISHED[-1].exitstatus)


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
