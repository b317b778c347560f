"""The LLM's stages in whole runs, with no Ray. A server stands in for it, so that its prompts can be inspected."""

import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recray
from recray.llm import budget
from recray.llm.choice import Choice
from recray.report.verdict import llm_notes, llm_verdict
from recray.voting import forms
from tests.llm.hub import write_small_qwen
from tests.pipeline.support import served
from tests.support import by_title, candidates, completion, write_sample


def test_only_new_votes_are_paid_for(run, server):
    job = served(server) | {"augment.early_stop": False}
    first = run(job).metrics
    assert first["llm"]["requests"] == len(server.bodies) == 3 * first["votes"]["users"]
    assert not any({"structured_outputs", "logprob_token_ids"} & set(body) for body in server.bodies)
    for change in ("model.cl_weight=0.2", "augment.votes=2"):
        metrics = run(job, change).metrics
        assert (metrics["llm"]["requests"], "retriever" in metrics["seconds"]) == (0, False)
    wider = run(job, "augment.votes=4", "augment.quantile=0.5").metrics
    assert wider["llm"]["cached"] == first["llm"]["requests"]
    assert len(server.bodies) == 4 * wider["votes"]["users"]
    assert run(job, "llm.max_requests=10", "store=" + str(Path(run(job).out) / "other")).metrics["llm"]["requests"] == 9


def test_another_test_set_changes_no_validation_figure_choice_or_vote_prompt(run, sample, server, tmp_path):
    log = pd.read_csv(sample / "interactions.csv").drop_duplicates(["user", "item"])
    log = log[log.groupby("user")["item"].transform("size") > 2].reset_index(drop=True)
    back, found = log.groupby("user").cumcount(ascending=False), []
    fresh = [
        next(item for item in log["item"] if item not in set(own)) for _, own in log.groupby("user", sort=False)["item"]
    ]
    other = log.copy()
    other.loc[back == 0, "item"] = ["unheard-of", *fresh[1:]]
    job = served(server) | {
        "ranker.name": "irl",
        "baselines": ["ease"],
        "data.items": sample / "items.csv",
        "rerank.alpha": None,
    }
    for at, frame in enumerate((log, other)):
        server.bodies.clear()
        metrics = run(job, {"data.interactions": frame, "out": tmp_path / str(at)}).metrics
        valid = {name: row["valid"] for name, row in metrics["results"].items()}
        choices = (
            metrics["selected"],
            metrics["training"]["votegcl"]["best_epoch"],
            metrics["rerank"][0]["ndcg@10_by_alpha"],
        )
        found.append((valid, choices, sorted(server.prompts), metrics["results"]["irl"]["test"]))
    assert found[0][:3] == found[1][:3]
    assert found[0][3] != found[1][3]


def test_no_held_out_event_reaches_a_prompt(run, sample, server):
    log = pd.read_csv(sample / "interactions.csv").drop_duplicates(["user", "item"])
    held = (log.groupby("user").cumcount(ascending=False) < 2) & (log.groupby("user")["item"].transform("size") > 2)
    marked = log.assign(rating=log["rating"].where(~held, 9.75))
    job = {"data.interactions": marked, "augment.quantile": 1, "augment.history": 99}
    assert run(served(server), job).metrics["votes"]["users"] == 120
    assert all("rated" in prompt and "9.75" not in prompt for prompt in server.prompts)

    # The rerank's test prompts may show the validation event, and never the test event.
    server.bodies.clear()
    is_test = held & (log.groupby("user").cumcount(ascending=False) == 0)
    marked = marked.assign(rating=marked["rating"].where(~is_test, 8.25))
    job = {"data.interactions": marked, "model.name": "lightgcn", "rerank": {"alpha": 0.5, "history": 99}}
    reranked = run(served(server), job).metrics["rerank"][0]
    on_validation, on_test = (cost["replies"] for cost in reranked["cost"])
    assert on_validation > 0
    assert ["9.75" in prompt for prompt in server.prompts] == [False] * on_validation + [True] * on_test
    assert not any("8.25" in prompt for prompt in server.prompts)


def test_a_useful_rerank_earns_weight_and_is_served(run, sample, server, tmp_path):
    def next_in_series(prompt):
        last = [line for line in prompt.splitlines() if line.startswith("- ")][-1]
        wanted = f"{last[2 : last.index(', Book ')]}, Book {int(last.split(', Book ')[1][0]) + 1}"
        return {letter: -float(not line.startswith(wanted)) for letter, line in candidates(prompt).items()}

    server.taste = next_in_series
    big = {"data.interactions": "sample", "model.name": "lightgcn", "rerank.alpha": None}
    result = run(served(server), big)
    assert result.metrics["served_alpha"] > 0
    assert result.metrics["rerank"][0]["test"]["effect"]["gain"] > 0
    model, asked = result.load(), len(server.bodies)
    assert not model.recommend(model.users[:30]).equals(model.recommend(model.users[:30], rerank=False))
    assert len(server.bodies) == asked + 30

    server.taste = by_title
    weak = run(
        served(server), big, "llm.model=weak", "rerank.compare=[[graph,plain],[blend,persona],[random,plain]]"
    ).metrics
    recalls = [row["test"]["shortlist_recall"] for row in weak["rerank"]]
    assert (weak["served_alpha"], len(recalls), np.argmin(recalls)) == (0, 4, 3)


def test_unusable_replies_stop_the_run_and_say_why(run, server):
    server.fault = lambda body: (200, completion("I would rather not."))
    with pytest.raises(recray.RecrayError, match=r"unusable.*no letter"):
        run(served(server))


def test_a_failed_request_is_asked_again_next_time_and_the_key_is_never_stored(
    run, server, monkeypatch, tmp_path, capfd
):
    monkeypatch.setenv("RECRAY_API_KEY", "sesame-1234")
    server.fault = lambda body: (400, {"error": "sesame-1234"}) if body is server.bodies[0] else None
    job = served(server) | {"augment.early_stop": False, "augment.votes": 2}
    first, second = run(job).metrics, run(job).metrics
    assert (first["llm"]["failed"], first["votes"]["kinds"]["refused"], second["llm"]["requests"]) == (1, 1, 1)
    assert server.keys == {"Bearer sesame-1234"}
    assert not any(b"sesame" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "sesame" not in "".join(capfd.readouterr())


def auditioned(server):
    """The defaults, but for the server."""
    return {"llm": {"engine": "server", "url": server.url, "verdict_seeds": 2}, "rerank.alpha": None}


def test_a_server_that_answers_at_random_gets_few_requests_and_adds_no_edge(run, server, tmp_path, capsys):
    server.taste = lambda prompt: {
        letter: -3 * random.Random(letter + prompt).random() for letter in candidates(prompt)
    }
    forms._report_fallback.cache_clear()
    big = {"data.interactions": write_sample(tmp_path, n_users=1200), "data.split": "last"}
    metrics = run(auditioned(server), big).metrics
    auditions = metrics["llm"]["auditions"]
    assert len(server.bodies) == metrics["llm"]["cost"]["replies"] <= 600
    assert (metrics["edges"]["count"], metrics["votes"], metrics["served_alpha"]) == (0, None, 0)
    assert [(report["passed"], report["requests"] > 16) for report in auditions.values()] == [(False, True)] * 2
    assert all("the stage was skipped, which saved about" in note for note in llm_notes(metrics))
    assert llm_verdict(metrics).endswith("leave it out.")
    assert "can't give the likelihood of a text, so its ballots use letters" in capsys.readouterr().err


@pytest.fixture
def planted(sample, server):
    """A job whose server knows what each user takes later. It tells the users apart by their ratings."""
    log = pd.read_csv(sample / "interactions.csv").merge(pd.read_csv(sample / "items.csv"), how="left")
    log["rating"] = log["user"].str[1:].astype(int) + 1
    taken = log.groupby("rating")["title"].agg(set)

    def knows(prompt):
        own = taken[int(re.findall(r"rated (\d+)", prompt)[-1])]
        return {letter: -5.0 * (line.split('"')[1] not in own) for letter, line in candidates(prompt).items()}

    server.taste = knows
    data = {"interactions": log[["user", "item", "rating", "timestamp"]], "items": sample / "items.csv"}
    return auditioned(server) | {"data": data | {"split": "last", "repeats": "merge"}, "augment.votes": 2}


def test_a_voter_that_knows_the_answer_passes_and_is_kept(run, planted, server):
    metrics = run(planted).metrics
    auditions, worth = metrics["llm"]["auditions"], metrics["llm"]["worth"]
    assert [(report["passed"], report["requests"]) for report in auditions.values()] == [(True, 16)] * 2
    assert (metrics["edges"]["count"], metrics["served_alpha"] > 0) == (metrics["votes"]["users"], True)
    # Alpha is chosen on the audition's users: those whose shortlist holds their validation item.
    valid = metrics["rerank"][0]
    assert valid["cost"][0]["replies"] == round(valid["valid"]["shortlist_recall"] * valid["valid"]["effect"]["users"])
    assert (worth["finding"], worth["seeds"], llm_verdict(metrics).endswith("keep it.")) == ("keep it", 2, True)
    assert worth["interval"][0] < valid["test"]["effect"]["gain"] < worth["interval"][1]

    asked = len(server.bodies)
    assert run(planted, "evaluation.max_users=100000").metrics["llm"]["worth"] == worth
    assert len(server.bodies) == asked == metrics["llm"]["cost"]["replies"]


def test_the_verdict_is_on_what_is_served_against_a_run_with_no_llm(run, server):
    job = served(server) | {"ranker.name": "irl"}
    with_llm, without = run(job).metrics, run(job, "llm.engine=none").metrics
    assert (with_llm["selected"], without["selected"], without["llm"]["worth"]) == ("irl", "irl", None)
    worth, (first, second) = (
        with_llm["llm"]["worth"],
        (m["results"]["irl"]["test"]["ndcg@10"] for m in (with_llm, without)),
    )
    assert (worth["gain"], worth["without"]) == pytest.approx((first - second, second), abs=1e-6)
    assert worth["gain"] != 0
    assert worth["finding"] == "can't tell"
    assert f"about {worth['users_needed']:,} test users" in llm_verdict(with_llm)

    beaten = run(job, "ranker.name=none", "baselines=[ease]", "model.learning_rate=1e-9").metrics
    assert (beaten["selected"], beaten["llm"]["worth"]["finding"]) == ("ease", "leave it out")


@pytest.mark.parametrize("cap", ["max_requests", "max_tokens"])
def test_a_cap_holds_starves_no_stage_and_is_named(run, server, cap):
    limit = {"max_requests": 40, "max_tokens": 20_000}[cap]
    metrics = run(served(server), {f"llm.{cap}": limit, "rerank.alpha": 0.5, "augment.quantile": 1}).metrics
    tokens = sum(len(prompt) / 3 + 1 for prompt in server.prompts)
    assert limit / 3 < {"max_requests": len(server.bodies), "max_tokens": tokens}[cap] <= limit
    assert min(metrics["votes"]["users"], *(cost["replies"] for cost in metrics["rerank"][0]["cost"])) > 0
    assert metrics["llm"]["caps"] == dict.fromkeys(["votes", "rerank"], f"llm.{cap}")
    assert f"cut short by llm.{cap}" in llm_verdict(metrics)


@pytest.mark.slow
def test_with_nothing_set_a_cpus_work_is_capped(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(budget, "CPU_SECONDS", 120)
    monkeypatch.setattr(Choice, "tokens_per_second", lambda self, hardware: 100)
    model = write_small_qwen(tmp_path / "qwen")
    job = {"llm": {"engine": "embedded", "model": str(model)}, "rerank.alpha": None, "data.split": "last"}
    first = run(job).metrics["llm"]
    assert "On a CPU its work is capped at about 2 min" in capsys.readouterr().err
    assert [list(report["forms"]) for report in first["auditions"].values()] == [["likelihood"]] * 2
    assert set(first["caps"].values()) == {"the cap of 2 minutes on a CPU"}
    second = run(job, "evaluation.max_users=100000").metrics["llm"]
    assert (second["requests"], second["auditions"]) == (0, first["auditions"])


@pytest.mark.slow
def test_a_likelihood_rerank_is_served_and_falls_back_to_letters_on_a_plain_server(run, server, tmp_path):
    llm = {"engine": "embedded", "model": str(write_small_qwen(tmp_path / "qwen"))}
    result = run({"llm": llm, "model.name": "lightgcn", "rerank": {"alpha": 1, "users": 8, "top": 5}})
    assert result.metrics["rerank"][0]["ballot"] == "likelihood"
    for model in (result.load(), recray.load(result.out, llm_url=server.url)):
        users = model.users[:4]
        assert not model.recommend(users)["item"].equals(model.recommend(users, rerank=False)["item"])
    assert [len(candidates(prompt)) for prompt in server.prompts] == [5] * 4


def test_damaged_replies_are_asked_for_again_and_no_secret_is_stored(run, server, tmp_path, capsys):
    job = served(server) | {"rerank.alpha": 0.5, "llm.arguments": ["--hf-token", "sesame-1234"]}
    first = run(job).metrics
    assert first["served_alpha"] == 0.5
    assert not any(b"sesame" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    for file in (tmp_path / "run/store/replies").rglob("*.parquet"):
        file.write_bytes(file.read_bytes()[:100])
    second = run(job, "rerank.alpha=0.4").metrics
    assert second["llm"]["requests"] == first["llm"]["requests"]
    assert "is damaged" in capsys.readouterr().err
