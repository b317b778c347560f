import pandas as pd
import pytest

import recray
from recray.studies import search
from tests.support import QUICK

pytestmark = pytest.mark.usefixtures("ray_cluster")
SEARCH = {
    "model.cl_weight": {"low": 0.01, "high": 0.3, "log": True},
    "augment.votes": [1, 3],
    "augment.quantile": [0.1, 0.3],
    "rerank.alpha": [0, 0.5, 1],
}


def test_a_study_votes_once_resumes_and_runs_its_winner(sample, server, tmp_path, monkeypatch):
    job = {"data.interactions": sample, "out": tmp_path, "llm.url": server.url, "rerank.users": 30}
    job["study"] = {"search": SEARCH, "trials": 5, "finalists": 2, "second_objective": "llm_cost"}
    run_trials, counts = search.run_trials, []

    def watched(cluster, folder, plan, *rest):
        asked = len(server.bodies)
        counts.append(plan.count)
        run_trials(cluster, folder, search.replace(plan, count=3) if len(counts) == 1 else plan, *rest)
        assert len(server.bodies) == asked

    monkeypatch.setattr(search, "run_trials", watched)
    with pytest.raises(KeyboardInterrupt):  # cut short after three trials
        recray.tune(QUICK, job)
    study = recray.tune(QUICK, job)
    table = pd.read_csv(tmp_path / "trials.csv")
    assert counts == [5, 2]
    assert set(SEARCH) < set(table.columns)
    assert (table["trial"].nunique(), len(table), set(table["rerank.alpha"])) == (5, 9, {0, 0.5, 1})
    assert not any("test" in column for column in table.columns)
    assert (
        table.loc[table["llm_requests"].idxmin() :].iloc[0]["llm_requests"]
        == table[table["pareto"]]["llm_requests"].min()
    )
    assert len(set(server.prompts)) == len(server.prompts)
    again = recray.run(tmp_path / "best.yaml").metrics
    assert (again["llm"]["requests"], again["results"]["votegcl"]["test"]["ndcg@10"]) == (0, study.winner["test"])
    assert again["results"]["votegcl"]["valid"]["ndcg@10"] == pytest.approx(study.winner["valid"])
    assert list(tmp_path.rglob("events.out.tfevents.*"))
    assert "Effect of model.cl_weight" in (tmp_path / "report.html").read_text()


def test_a_grid_survives_a_failing_trial(sample, tmp_path):
    grid = {"sampler": "grid", "search": {"model.learning_rate": [0.01, 1e30], "model.layers": {"low": 1, "high": 2}}}
    table = recray.tune(QUICK, "llm.engine=none", interactions=sample, out=tmp_path, study=grid).trials
    assert table.groupby("model.learning_rate")["status"].agg(list).tolist() == [["finished"] * 2, ["failed"] * 2]
    assert table["model.layers"].dtype == int
    assert table["error"].dropna().str.contains("diverged").all()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("augment.candidates", "vote prompts"),
        ("retriever.dim", "vote prompts"),
        ("seed", "validation events"),
        ("model.dims", "Did you mean"),
    ],
)
def test_what_trials_cannot_share_is_refused(sample, tmp_path, key, message):
    with pytest.raises(recray.InputError, match=message):
        recray.tune(interactions=sample, out=tmp_path, study={"search": {key: [4, 8]}})
