"""The architecture page's examples, run as they stand."""

import re
from pathlib import Path

from recray.ranking.features import FEATURES
from tests.support import QUICK, run_locally

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
MODEL, FEATURE = re.findall(r"(?s)```python\n(.*?)```", PAGE)


def test_the_added_model_and_feature_are_trained_saved_and_served(sample, tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    exec(FEATURE, defined := {})
    monkeypatch.setitem(FEATURES, "rarity", defined["rarity"])
    job = {"data.interactions": sample, "out": tmp_path / "run", "ranker.name": "irl", "baselines": ["random"]}
    run = run_locally(QUICK, job, "model.name=my_models:OneHop", "model.epochs=20", "ranker.features=[rarity]")
    accuracy = {name: result["valid"]["ndcg@10"] for name, result in run.metrics["results"].items()}
    assert accuracy["irl"] > accuracy["my_models:OneHop"] > accuracy["random"]
    model = run.load()
    assert {"rarity", "my_models:OneHop score"} < set(model.saved.recommender.ranking.columns)
    assert len(model.recommend("u1")) == 10
