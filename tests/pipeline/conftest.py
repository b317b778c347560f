import pytest

from tests.support import QUICK, run_locally


@pytest.fixture
def run(sample, tmp_path):
    """Runs a small job on the sample, without Ray, with the changes that it is given."""

    def go(*changes):
        return run_locally(
            QUICK, {"data.interactions": sample, "out": tmp_path / "run", "llm.engine": "none"}, *changes
        )

    return go
