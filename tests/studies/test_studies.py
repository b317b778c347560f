import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch

import recray
from recray.base.files import Location
from recray.config import Config, build, override
from recray.pipeline.compute import LocalCompute
from recray.pipeline.inputs import JobInputs
from recray.pipeline.reading import read_data
from recray.pipeline.votes import Gathered
from recray.pipeline.workspace import Workspace
from recray.store import Store
from recray.studies import search
from recray.studies.settings import StudySettings
from recray.studies.space import Space
from recray.studies.trial import Trial
from tests.support import QUICK

CPU = torch.device("cpu")
SEARCH = {
    "model.cl_weight": {"low": 0.01, "high": 0.3, "log": True},
    "augment.votes": [1, 3],
    "augment.quantile": [0.1, 0.3],
    "rerank.alpha": [0, 0.5, 1],
}


def test_a_study_votes_once_resumes_and_runs_its_winner(sample, server, tmp_path, monkeypatch, ray_cluster):
    job = {"data.interactions": sample, "out": tmp_path, "llm.url": server.url, "rerank.users": 30}
    job["study"] = {"search": SEARCH, "trials": 5, "finalists": 2, "second_objective": "llm_cost"}
    run_trials, counts = search.run_trials, []

    def watched(cluster, folder, plan, *rest):
        asked = len(server.bodies)
        counts.append(plan.count)
        run_trials(cluster, folder, replace(plan, count=3) if len(counts) == 1 else plan, *rest)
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


def test_a_grid_survives_a_failing_trial(sample, tmp_path, ray_cluster):
    grid = {"sampler": "grid", "search": {"model.learning_rate": [0.01, 1e30], "model.layers": {"low": 1, "high": 2}}}
    table = recray.tune(QUICK, "llm.engine=none", interactions=sample, out=tmp_path, study=grid).trials
    assert table.groupby("model.learning_rate")["status"].agg(list).tolist() == [["finished"] * 2, ["failed"] * 2]
    assert table["model.layers"].dtype == int
    assert table["error"].dropna().str.contains("diverged").all()


def test_asha_stops_poor_trials_early(sample, tmp_path, ray_cluster):
    rates = {"model.learning_rate": {"low": 1e-4, "high": 0.2, "log": True}}
    study = {"search": rates, "trials": 8, "grace": 2, "parallel": 1}
    job = {"llm.engine": "none", "model": {"name": "lightgcn", "epochs": 12, "patience": None}, "refit": False}
    table = recray.tune(QUICK, job, interactions=sample, out=tmp_path, study=study).trials.set_index("status")
    assert (table.loc[["stopped early"], "epoch"] < 12).all()
    assert table.loc[["stopped early"], "ndcg@10"].mean() < table.loc[["finished"], "ndcg@10"].max()


def test_a_trial_with_a_ranker_reports_the_rankers_figure_only(sample, tmp_path):
    config = build(Config, override({}, [QUICK, {"data.interactions": sample, "llm.engine": "none"}]))
    store, reports = Store(Location.of(tmp_path)), {}
    data = read_data(Workspace(store, LocalCompute()), JobInputs.of(config), config.seed)
    for ranker in ("none", "irl"):
        space = Space(config.changed({"ranker.name": ranker}), StudySettings(search={"model.layers": [1, 2]}))
        Trial(space, store, data, None, Gathered(0, 0))({"model.layers": 1}, reports.setdefault(ranker, []).append, CPU)
        shutil.rmtree(next(tmp_path.glob("stages/fit-*")))
    assert [[report["finished"] for report in own] for own in reports.values()] == [[False, False, True], [True]]
    assert reports["irl"][0]["ndcg@10"] > reports["none"][-1]["ndcg@10"]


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
