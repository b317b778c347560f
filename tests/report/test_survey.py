"""What `recray check`, and the start of a run, say about the data."""

import pytest

from recray.config import Config, build, override
from recray.pipeline.compute import LocalCompute
from recray.pipeline.estimate import survey
from recray.pipeline.folds import make_splits
from recray.pipeline.inputs import JobInputs
from recray.pipeline.llm import choose_llm
from recray.pipeline.reading import read_data
from recray.pipeline.workspace import Workspace
from recray.store import Store
from tests.report.support import shop_log


@pytest.fixture
def lines(tmp_path):
    def surveyed(log, *changes, detailed=True):
        job = {"data.interactions": log, "data.horizon": "7d", "llm.engine": "none", "out": tmp_path}
        config = build(Config, override({}, [job, *changes]))
        space = Workspace(Store(config.store_folder), LocalCompute())
        data = read_data(space, JobInputs.of(config), config.seed)
        splits = make_splits(space.store, data.dataset.get(), config.evaluation, config.refit)
        return survey(space, config, data, splits, choose_llm(space, config.llm, data, []), detailed)["lines"]

    return surveyed


def test_check_lists_a_column_that_is_not_used(lines):
    log = shop_log().assign(till="north")
    assert any(line.split()[:1] == ["till"] and "unused" in line for line in lines(log))
    assert not any("till" in line for line in lines(log, detailed=False))


def test_the_periods_are_named(lines):
    assert "  Validation: 26 Feb to 3 Mar 2024. Test: 4 Mar to 10 Mar 2024." in lines(shop_log())
    assert not any("Validation:" in line for line in lines(shop_log(), "data.split=last"))


@pytest.mark.parametrize(
    ("log", "changes", "start"),
    [
        (shop_log(), {}, "Repeats are kept (since users often go back"),
        (shop_log().drop_duplicates(["user", "item"]), {}, "Repeats are merged (since users seldom go back"),
        (shop_log(), {"data.split": "last"}, "Repeats are merged (as is usual under data.split=last"),
        (shop_log(), {"data.repeats": "merge"}, "Repeats are merged (as data.repeats asks"),
    ],
)
def test_the_choice_on_repeats_is_given_with_its_reason(lines, log, changes, start):
    assert any(line.startswith(start) for line in lines(log, changes))
