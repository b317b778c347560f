"""Several workers, as real processes over gloo, beside one."""

import json
import sys
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks import gpu
from benchmarks.workers import Log, Workers, stored_fit
from benchmarks.workers import main as compare_workers
from recray.base.files import Location
from recray.graph.sampling import Sampler
from recray.store import Store
from recray.training.columns import ShardedRows
from recray.training.fit import execute, train_on_worker
from recray.training.sharding import WHOLE
from recray.training.shared_sampler import SharedSampler
from tests.graph.toy import CPU, EDGES, EVENTS, KERNELS, TARGETS, VARIANTS, finish, settings_of, training
from tests.plain import plain_info_nce

pytestmark = pytest.mark.slow
BY_COLUMNS = ["mf", "lightgcn", "votegcl", "sgl", "simgcl", "xsimgcl", "graphda", "votegcl over xsimgcl"]
# The width divides unevenly, and the contrast has several blocks. The workers draw SASRec's dropout apart.
SHORT = {"dim": 18, "epochs": 2, "eval_every": 1, "batch_size": 250, "contrast_block": 20}
OWN = {"sasrec": {"dropout": 0, "batch_size": 39}}


@pytest.fixture(scope="module")
def workers():
    with Workers(4) as pool:
        yield pool


def _trained(variant, changes, shard):
    run = training(variant, TARGETS, shard=shard, **changes)
    return finish(run), run.curve, run.layout.name, run.model.table.shape[1]


def assert_same_model(found, expected):
    assert found.best_epoch == expected.best_epoch
    for side in ("item_vectors", "user_vectors"):
        if hasattr(expected.scorer, side):
            np.testing.assert_allclose(getattr(found.scorer, side), getattr(expected.scorer, side), atol=2e-4)


def shared_like_one(workers, variant, size, **changes):
    """Checks `size` workers against one, and gives their layout and their tables' widths."""
    changes = SHORT | OWN.get(variant, {}) | changes
    alone = training(variant, TARGETS, **changes)
    fitted, curves, layouts, widths = zip(*workers.run(partial(_trained, variant, changes), size), strict=True)
    assert_same_model(fitted[0], finish(alone))
    for figure, tolerance in (("loss", 1e-5), ("ndcg@10", 0.01), ("criterion", 0.01)):
        (agreed,) = {tuple(point[figure] for point in curve) for curve in curves}
        assert agreed == pytest.approx([point[figure] for point in alone.curve], abs=tolerance)
    return layouts[0], widths


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_workers_train_what_one_does(workers, variant):
    expected = ("by columns", (9, 9)) if variant in BY_COLUMNS else ("data-parallel", (18, 18))
    assert shared_like_one(workers, variant, size=2) == expected


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("variant", ["lightgcn", "votegcl"])
def test_four_workers_do_too_on_each_kernel(workers, variant, kernel):
    assert shared_like_one(workers, variant, size=4, kernel=kernel) == ("by columns", (4, 5, 4, 5))


def test_a_table_narrower_than_the_workers_are_many_stays_whole(workers):
    assert shared_like_one(workers, "votegcl", size=4, dim=3) == ("data-parallel", (3, 3, 3, 3))


def test_a_batch_or_a_validation_may_be_smaller_than_the_workers_are_many(workers):
    one_user = TARGETS.where(TARGETS.users == 3)
    for variant in ("votegcl", "votegcl over ngcf"):
        work = partial(_trained_on, variant, one_user, {"batch_size": 719, "epochs": 2})
        assert_same_model(workers.run(work, 4)[0], work(WHOLE))


def _trained_on(variant, targets, changes, shard):
    return finish(training(variant, targets, shard=shard, **changes))


def _contrasts(shard):
    """For many sizes, checks this worker's gradient, and gives its loss and the whole one."""
    losses = []
    for n_rows, block in [(1, 2), (2, 2), (7, 2), (9, 3), (10, 3), (11, 50), (23, 4), (40, 15), (41, 5)]:
        torch.manual_seed(n_rows)
        views, mine = torch.randn(2, n_rows, 7, requires_grad=True), shard.span(7)
        own = views.detach()[:, :, mine].requires_grad_()
        found, expected = ShardedRows(shard, 7).info_nce(*own, 0.2, block), plain_info_nce(*views, 0.2, block)
        found.backward(), expected.backward()
        torch.testing.assert_close(own.grad, views.grad[:, :, mine], atol=1e-5, rtol=1e-3)
        losses.append([found.item(), expected.item()])
    return losses


@pytest.mark.parametrize("size", [2, 3])
def test_the_sharded_contrast_matches_cross_entropy_however_the_blocks_fall(workers, size):
    found, expected = np.mean(workers.run(_contrasts, size), axis=0).T
    np.testing.assert_allclose(found, expected, atol=1e-5)


def _batches(size, shard):
    torch.manual_seed(0)
    sampler = Sampler(EVENTS.matrix, CPU)
    batches = (SharedSampler(sampler, shard) if shard else sampler).epoch(size, anchors=True)
    return [(batch.rows.tolist(), batch.triples.tolist(), batch.n_anchor_users, batch.n_anchors) for batch in batches]


@pytest.mark.parametrize("size", [50, 500, 5000])
def test_every_worker_gets_the_batches_of_one(workers, size):
    assert workers.run(partial(_batches, size), 3) == [_batches(size, shard=None)] * 3


class Interrupted(Exception):
    pass


def _until(fit, last_epoch, shard):
    def on_epoch(point):
        if point["epoch"] == last_epoch:
            raise Interrupted

    with pytest.raises(Interrupted):
        execute(fit, "torch", CPU, shard, on_epoch)


def _to_the_end(fit, shard):
    train_on_worker([fit], "torch", fit.entry.folder / "status", shard, CPU)


def two_fits(folder, variant):
    """A fit that one worker has finished, and the same one yet to start."""
    store, settings = Store(Location.of(folder)), settings_of(variant, **SHORT | {"epochs": 5})
    done, fresh = (stored_fit(store, Log(EVENTS, TARGETS, EDGES), settings, label) for label in ("done", "fresh"))
    execute(done, "torch", CPU)
    return done, fresh


def pieces(fit):
    return sorted((fit.entry.folder / "checkpoints").files(recursive=True), key=str)[1::2]


@pytest.mark.parametrize(("variant", "n_pieces"), [("votegcl", [1, 4, 3, 3]), ("ngcf", [1, 1, 1, 1])])
def test_a_fit_resumes_on_any_number_of_workers(workers, tmp_path, variant, n_pieces):
    done, fit = two_fits(tmp_path, variant)
    for epoch, size in enumerate([1, 4, 3, 3], start=1):
        workers.run(partial(_until, fit, epoch), size)
        assert sum(f"/epoch-{epoch}-" in piece.path for piece in pieces(fit)) == n_pieces[epoch - 1]
    workers.run(partial(_to_the_end, fit), 2)
    assert (fit.record.require().get()["resumed_at"], pieces(fit)) == (4, [])
    assert_same_model(fit.entry.require().get(), done.entry.require().get())


def test_a_damaged_piece_sends_every_worker_back_to_the_checkpoint_before(workers, tmp_path):
    done, fit = two_fits(tmp_path, "lightgcn")
    for epoch in (1, 3):
        workers.run(partial(_until, fit, epoch), 2)
    pieces(fit)[-1].write(b"damaged")
    workers.run(partial(_to_the_end, fit), 2)
    assert fit.record.require().get()["resumed_at"] == 1
    assert_same_model(fit.entry.require().get(), done.entry.require().get())


def test_the_gpu_benchmarks_part_for_several_workers_runs_over_gloo(workers):
    figures = gpu.Paths(CPU, edges=2000, llm="", readers=0).workers("votegcl", workers, size=2)
    assert (figures["agrees"], figures["layout"]) == (True, "by columns")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_benchmark_of_workers_compares_their_weights(capsys):
    compare_workers(edges=3000, models="votegcl", dim=8, epochs=1)
    one, two = (json.loads(line[line.index("{") :]) for line in capsys.readouterr().out.splitlines())
    assert float(one["distance"]) == 0 < float(two["distance"]) < 1e-4


def _threads_after_training(shard):
    finish(training("lightgcn", epochs=1, shard=shard))
    return torch.get_num_threads()


def test_the_kernels_leave_a_worker_its_share_of_the_threads():
    with Workers(1) as fresh_process:
        assert fresh_process.run(_threads_after_training, 1) == [1]
