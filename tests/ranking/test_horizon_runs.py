"""The horizon ranker within a whole run."""

import pandas as pd
import pytest

import recray
from tests.ranking.shop import shop_log
from tests.support import run_locally


@pytest.mark.slow
def test_a_run_by_time_serves_the_ranker_and_its_validation_knows_nothing_of_the_test(tmp_path):
    log = shop_log(120, 100).drop(columns="kind").assign(time=lambda rows: pd.to_datetime(rows.time))

    def run(rows, name):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        data = {"interactions": str(tmp_path / f"{name}.csv"), "horizon": "14d", "test_from": "2024-04-08"}
        job = {"data": data, "model": {"dim": 8, "epochs": 2}, "baselines": ["trending", "buy-again"]}
        return run_locally(job, {"llm.engine": "none", "ranker.learner": "trees", "out": str(tmp_path / name)}).metrics

    metrics = run(log, "whole")
    results = metrics["results"]
    assert metrics["selected"] == "irl"
    assert results["irl"]["test"]["ndcg@10"] > results["buy-again"]["test"]["ndcg@10"]
    assert results["irl"]["test_new"]["ndcg@10"] > results["trending"]["test_new"]["ndcg@10"]
    assert set(metrics["features"]["irl"]) == {"own", "new"}

    model, had = recray.load(tmp_path / "whole"), set(log[log.user == 5].item.astype(str))
    assert had & set(model.recommend("5").item)
    assert not had & set(model.recommend("5", filter_seen=True).item)

    other_test = log.assign(item=log.item.where(log.time < "2024-04-08", (log.item + 1) % 110))
    changed = run(other_test, "changed")["results"]["irl"]
    assert (changed["valid"], changed["valid_new"]) == (results["irl"]["valid"], results["irl"]["valid_new"])
    assert changed["test"] != results["irl"]["test"]
