"""Every GPU path on a pretend accelerator, beside the CPU. The `_` functions run in the process that has it."""

import asyncio
import contextlib
import io

import numpy as np
import pytest
import torch

from benchmarks import gpu
from benchmarks.workers import Workers
from recray.base import codec
from recray.llm.embedded import EmbeddedEngine
from recray.models.scorer import Embeddings, Rules
from tests.graph.toy import EVENTS, ITEM_TEXT, ITEMS, TARGETS, USER_TEXT, USERS, VARIANTS, finish, training
from tests.llm.hub import write_small_qwen

pytestmark = pytest.mark.slow


def _pretending(work, *arguments):
    from tests.training.accelerator import pretending

    with pretending() as device:
        return work(device, *arguments)


@pytest.fixture(scope="module")
def on_device():
    """Calls `work(device, *arguments)` in a process that has the pretend device."""
    with Workers(1) as process:
        yield lambda work, *arguments: process.submit(_pretending, work, *arguments).result()


@pytest.fixture(scope="module")
def small_llm(tmp_path_factory):
    write_small_qwen(folder := tmp_path_factory.mktemp("qwen"))
    return str(folder)


def _faults(device):
    from tests.training.accelerator import waits

    there, here, refused, waited = torch.ones(3, device=device), torch.ones(3), [], []
    for misuse in (lambda: there + here, lambda: here[there.long()], there.numpy, lambda: there.sum().add_(here[0])):
        try:
            misuse()
            refused.append(False)
        except (RuntimeError, TypeError):
            refused.append(True)
    for use in (there.nonzero, there.sum().item, lambda: there[there > 0], lambda: here.to(device), there.exp):
        before = len(waits)
        use()
        waited.append(len(waits) > before)
    return refused, waited


def test_the_device_refuses_and_waits_as_cuda_does(on_device):
    assert on_device(_faults) == ([True, True, True, False], [True, True, True, True, False])


SHORT = {"epochs": 2, "eval_every": 1}


def _batch_size(variant):
    return 24 if variant == "sasrec" else 200


def _trained(device, variant):
    from tests.training.accelerator import waits_between_steps

    first, second = (training(variant, TARGETS, device=device, batch_size=_batch_size(variant), **SHORT) for _ in "12")
    waits = waits_between_steps(first)
    second.restore(codec.decode(codec.encode(first.checkpoint())))
    assert {parameter.device for parameter in second.model.parameters()} == {device}
    return waits, finish(second), second.curve


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_trains_validates_and_resumes_as_on_the_cpu_and_no_step_waits(on_device, variant):
    waits, fitted, curve = on_device(_trained, variant)
    assert waits == []
    run = training(variant, TARGETS, batch_size=_batch_size(variant), **SHORT)
    np.testing.assert_allclose(fitted.scorer.item_vectors, finish(run).scorer.item_vectors, atol=2e-3)
    for point, expected in zip(curve, run.curve, strict=True):
        assert point["loss"] == pytest.approx(expected["loss"], rel=1e-4)
        assert point["criterion"] == pytest.approx(expected["criterion"], abs=0.01)


def _scored(device):
    queries = EVENTS.queries(USERS)
    scorer = Embeddings(ITEM_TEXT, ITEMS != 7, USER_TEXT).on(device)
    top = scorer.top(queries, 60, Rules(Rules.unseen(queries).banned, allowed=ITEMS % 5 > 0))
    return top.items, top.scores, scorer.score(queries, top.items)


def _scored_there(device):
    from tests.training.accelerator import waits

    before = len(waits)
    return _scored(device), len(waits) > before


def test_scoring_gives_the_cpus_lists(on_device):
    found, used_the_device = on_device(_scored_there)
    assert used_the_device
    for part, expected in zip(found, _scored(torch.device("cpu")), strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-5)


def _replies(device, llm):
    engine = EmbeddedEngine(llm, str(device), torch.float32)
    assert {parameter.device for parameter in engine.model.parameters()} == {device}
    return asyncio.run(gpu.replies_of(engine, n_readers=2))


def _replies_there_and_here(device, llm):
    return _replies(device, llm), _replies(torch.device("cpu"), llm)


def test_the_embedded_engine_gives_the_cpus_replies(on_device, small_llm):
    found, expected = on_device(_replies_there_and_here, small_llm)
    assert [reply.text for reply in found] == [reply.text for reply in expected]
    assert sum(bool(reply.logprobs) for reply in found) == 4
    for reply, other in zip(found, expected, strict=True):
        assert (reply.logprobs or {}) == pytest.approx(other.logprobs or {}, abs=1e-4)


def _benchmarked(device, llm):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        gpu.main(str(device), edges=600, llm=llm, readers=1)
    return printed.getvalue().splitlines()


def test_the_gpu_benchmark_runs_all_that_one_such_device_can(on_device, small_llm):
    lines = on_device(_benchmarked, small_llm)
    skipped = [line.partition(" {")[0] for line in lines if '"agrees": true' not in line]
    assert skipped == ["lightgcn, DGL", "votegcl, DGL", "hosted vLLM", "NCCL"]
    assert len(lines) - len(skipped) == len(gpu.MODELS) + 3
