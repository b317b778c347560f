"""Variants of a job over seeds."""

import pytest

import recray
from tests.pipeline.support import served
from tests.support import QUICK


def test_the_second_papers_table_and_the_llm_rivals(sample, server, tmp_path, encoder_model, ray_cluster):
    systems = ["random", "logreg", "irl-linear", "irl-mlp-graph", "rlmrec", "kar", "llmrec", "graphda"]
    job = {
        "data.interactions": sample,
        "out": tmp_path,
        "evaluation.protocol": "sampled",
        "baselines": systems,
        "refit": False,
    }
    job |= {"ranker": {"name": "irl", "members": ["sasrec"]}, "profiles.limit": 20}
    experiment = {
        "seeds": [0],
        "variants": {"<b>|no contrast": {"model.cl_weight": 0, "ranker.name": "none"}},
        "published": {"logreg": 0.223},
    }
    table = recray.compare(QUICK, served(server), job, experiment=experiment).set_index("system")
    assert table["ndcg@10"].idxmax() == "irl"
    assert set(systems) < set(table.index)
    assert (table["low"] < table["ndcg@10"]).all()
    assert table.loc["logreg", "published"] == 0.223
    assert "| \\<b>\\|no contrast |" in (tmp_path / "table.md").read_text()


@pytest.mark.parametrize(
    ("command", "name"), [("compare", "table.csv"), ("compare", "table.md"), ("tune", "trials.csv")]
)
def test_a_users_own_table_is_left_alone(sample, tmp_path, command, name):
    (tmp_path / name).write_text("my,own\n1,2\n")
    study = {"study.search.model.layers": [1, 2]} if command == "tune" else {}
    with pytest.raises(recray.InputError, match=f"{name} is a file that recray did not write"):
        getattr(recray, command)(QUICK, study, interactions=sample, out=tmp_path)
    assert (tmp_path / name).read_text() == "my,own\n1,2\n"
