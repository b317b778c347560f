"""A fit in the store: attempts that overlap, and what the driver is told."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import pytest

from benchmarks.workers import Log, stored_fit
from recray.base import codec
from recray.base.files import Location
from recray.store import Store
from recray.training.checkpoints import Checkpoints, clear_checkpoints
from recray.training.fit import execute, missing
from recray.training.sizing import gpus_needed
from recray.training.status import COMPILING, Status, StatusWriter, read_status
from tests.graph.toy import CPU, EDGES, EVENTS, TARGETS, finish, settings_of, training
from tests.support import wait_for

SHORT = {"epochs": 4, "eval_every": 1}


@pytest.fixture
def new_fit(tmp_path):
    store, log = Store(Location.of(tmp_path)), Log(EVENTS, TARGETS, EDGES)
    return lambda label="fit": stored_fit(store, log, settings_of("lightgcn", **SHORT), label)


def saved_epochs(fit):
    files = (fit.entry.folder / "checkpoints").files(recursive=True)
    return sorted(int(file.path.split("/epoch-")[1].split("-")[0]) for file in files if file.name.endswith(".json"))


def test_an_attempt_replaces_its_own_checkpoint_and_leaves_the_others(new_fit):
    fit, runs = new_fit(), [training("lightgcn", TARGETS, **SHORT) for _ in range(3)]
    slow, fast, late = (Checkpoints(fit.entry, run) for run in runs)
    for checkpoints, expected in ((slow, [1]), (fast, [1, 1]), (fast, [1, 2]), (fast, [1, 3]), (slow, [2, 3])):
        checkpoints.training.step()
        checkpoints.save()
        assert saved_epochs(fit) == expected
    late.resume()
    assert late.training.epoch == 3
    assert len({codec.encode(finish(run)) for run in runs}) == 1


def test_an_attempt_that_another_overtakes_finishes_and_keeps_the_first_result(new_fit):
    fit, stored = new_fit(), []

    def overtake(point):
        if point["epoch"] == 2:
            execute(fit, "torch", CPU)
            stored.append(fit.entry.require().file)

    execute(fit, "torch", CPU, on_epoch=overtake)
    assert ([fit.entry.require().file], saved_epochs(fit)) == (stored, [])
    assert fit.record.require().get()["resumed_at"] == 2


def test_saving_resuming_and_clearing_at_once_raise_nothing(new_fit):
    fit = new_fit()
    execute(fit, "torch", CPU)  # only then is the folder ever cleared
    writer, reader = (Checkpoints(fit.entry, training("lightgcn", TARGETS, **SHORT)) for _ in range(2))
    writer.training.step()

    def keep_saving():
        for epoch in range(1, 40):
            writer.training.epoch = epoch
            writer.save()

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(keep_saving)
        while not saving.done():
            reader.resume()
            clear_checkpoints(fit.entry)
        saving.result()
    writer.training.step()
    writer.save()
    reader.resume()
    assert reader.training.epoch == 40


def test_missing_lists_each_fit_once_after_those_that_it_starts_from(new_fit):
    stored, teacher = new_fit("stored"), new_fit("teacher")
    execute(stored, "torch", CPU)
    first = replace(new_fit("first"), teacher=teacher)
    refit = replace(new_fit("refit"), earlier=first, teacher=stored)
    assert [fit.label for fit in missing([refit, stored, first])] == ["teacher", "first", "refit"]


def test_every_phase_of_a_fit_is_told(new_fit):
    phases = []
    execute(new_fit(), "torch", CPU, on_phase=phases.append)
    assert phases[:4] == ["setting up", "epoch 1 of at most 4", "validating epoch 1", "saving epoch 1"]
    assert phases[-2:] == ["validating epoch 4", "saving"]


def test_the_status_says_when_a_kernel_is_being_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr("recray.training.status.WRITE_EVERY", 0.01)
    file = Location.of(tmp_path) / "status"
    assert read_status(file) is None

    def probe():
        raise NotImplementedError

    @numba.extending.overload(probe)
    def while_compiling():
        wait_for(lambda: read_status(file) == Status(2, f"epoch 1 ({COMPILING})"), seconds=30)
        return lambda: 7

    with StatusWriter(file) as writer:
        writer.tell(Status(2, "epoch 1"))
        assert numba.njit(lambda: probe())() == 7
        wait_for(lambda: read_status(file) == Status(2, "epoch 1"), seconds=30)


def test_a_table_that_outgrows_a_gpu_asks_for_more_if_they_would_help(new_fit):
    wide = replace(new_fit(), settings=settings_of("votegcl", dim=4096))
    table_bytes = 140 * 4096 * 4
    counts = [gpus_needed(wide, tables * table_bytes) for tables in (100, 16, 8, 2)]
    assert counts[0] == 1 < counts[1] < counts[2] < counts[3]
    assert gpus_needed(wide, gpu_bytes=1000) == 1
    assert gpus_needed(replace(wide, settings=settings_of("ngcf", dim=4096)), 2 * table_bytes) == 1
