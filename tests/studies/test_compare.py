"""Variants of a job over seeds."""

import pytest

import recray
from tests.support import QUICK


def test_a_table_over_seeds_and_variants(sample, tmp_path, ray_cluster):
    variants = {"<b>|no contrast": {"model.cl_weight": 0}}
    experiment = {"seeds": [0, 1], "variants": variants, "published": {"ease": 0.223}}
    job = {"data.interactions": sample, "out": tmp_path, "baselines": ["ease"], "refit": False, "llm.engine": "none"}
    table = recray.compare(QUICK, job, experiment=experiment).set_index("system")
    assert list(table.index) == ["ease", "votegcl", "<b>|no contrast"]
    assert (table["low"] < table["ndcg@10"]).all()
    assert (table["sd over seeds"] > 0).tolist() == [False, True, True]
    assert table["p"].isna().tolist() == [False, True, False]
    assert table.loc["ease", "published"] == 0.223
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
