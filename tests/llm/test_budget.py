"""The caps hold, and no stage starves another."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recray.llm.budget import CPU_SECONDS, Budget, Cost, Limits
from recray.llm.choice import Choice, Hardware
from recray.llm.embedded import EmbeddedEngine
from recray.llm.settings import LlmSettings
from tests.llm.support import ask, poll


def limits(engine="embedded", gpus=0, model="a-360M-model", **settings):
    choice = Choice(LlmSettings(url="http://127.0.0.1:1", **settings), engine, model, 4096, vllm=engine == "vllm")
    return Limits.of(choice, Hardware(2, gpus), ["votes", "rerank"])


def test_only_a_cpu_with_nothing_set_has_a_cap_on_time():
    assert limits().total == limits("vllm").total == Cost(math.inf, math.inf, CPU_SECONDS)
    others = limits(gpus=1), limits("server"), limits(max_requests=9), limits(max_tokens=9), limits(audition=False)
    assert {other.total.seconds for other in others} == {math.inf}


@given(st.sampled_from([{"max_requests": 41}, {"max_tokens": 9000}, {"model": "a-70B-model"}]), st.integers(1, 3))
def test_each_stage_gets_its_share_and_what_the_earlier_one_left(settings, votes_needed):
    budget, counts = Budget(limits(**settings)), []
    for stage in budget.limits.stages:
        polls = [poll("token", f"{stage[0]}{at:03}", votes=3) for at in range(100)]
        count, cap = budget.fit(polls, budget.room(stage))
        for one in polls[:count]:
            budget.spend(one.requests[:votes_needed])
        counts.append(count)
        assert cap in {f"llm.{name}" for name in settings} | {"the cap of 10 minutes on a CPU"}
    assert budget.spent.over(budget.limits.total) is None
    assert 0 < counts[0] <= counts[1]
    assert votes_needed > 1 or counts[0] < counts[1]


@pytest.mark.parametrize("form", ["likelihood", "token", "order"])
def test_a_real_models_tokens_stay_within_the_price(llm_model, form):
    own = poll(form, votes=1)
    (reply,) = ask(EmbeddedEngine(llm_model), [own])
    assert 1 <= limits().price(own.requests).tokens / (reply.prompt_tokens + reply.reply_tokens) < 3
