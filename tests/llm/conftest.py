import pytest

from tests.llm.hub import write_small_qwen


@pytest.fixture(scope="session")
def small_qwen(tmp_path_factory):
    return write_small_qwen(tmp_path_factory.mktemp("qwen"))
