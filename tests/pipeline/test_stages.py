"""What each stage is keyed by, and what a run does with a folder that is damaged or not its own."""

import json
import sys

import pandas as pd
import pytest

import recray


def test_a_setting_redoes_only_the_stages_that_read_it(run):
    def redone(*changes):
        return {"train", "features", "reward"} & set(run("ranker.name=irl", *changes).metrics["seconds"])

    assert redone() == {"train", "features", "reward"}
    assert redone("ranker.tail_bonus=2") == set()
    assert redone("ranker.hidden=8") == {"features", "reward"}
    plain, lifted = (run("ranker.name=irl", f"ranker.tail_bonus={bonus}").metrics["results"] for bonus in (0, 2))
    assert lifted["irl"]["test"]["aplt@10"] > plain["irl"]["test"]["aplt@10"]
    assert lifted["votegcl"] == plain["votegcl"]


def test_an_edit_to_a_users_own_model_trains_it_again(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "from recray.graph.model import GraphModel\nclass Own(GraphModel):\n    def encode(self, graph, rows):\n"
    found = []
    for encoded in ("self.table", "graph.hop(self.table)"):
        (tmp_path / "edited.py").write_text(f"{source}        return {encoded}.index_select(0, rows)\n")
        sys.modules.pop("edited", None)
        found.append(run("model.name=edited:Own").metrics)
    assert "train" in found[1]["seconds"]
    assert found[0]["results"] != found[1]["results"]


def test_damaged_stages_and_a_damaged_model_are_made_again(run, tmp_path):
    expected = run().load().recommend()
    for file in (tmp_path / "run").rglob("*.safetensors"):
        content = bytearray(file.read_bytes())
        content[-4096:] = bytes(len(content[-4096:]))
        file.write_bytes(content)
    with pytest.raises(recray.InputError, match="damaged"):
        recray.load(tmp_path / "run")
    again = run()
    assert "train" in again.metrics["seconds"]
    pd.testing.assert_frame_equal(again.load().recommend(), expected)


@pytest.mark.parametrize("left", ["", "# Writ"])
def test_a_folder_whose_config_was_cut_off_is_resumed(run, tmp_path, left):
    results = run().metrics["results"]
    (tmp_path / "run/config.yaml").write_text(left)
    assert run().metrics["results"] == results


@pytest.mark.parametrize("name", ["model", "store"])
def test_a_file_in_a_folders_place_is_refused_before_any_work(run, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    with pytest.raises(recray.InputError, match=name):
        run()
    assert [file.name for file in (tmp_path / "run").iterdir()] == [name]


def test_a_given_test_file_is_scored_and_never_trained_on(run, sample, tmp_path):
    log = pd.read_csv(sample / "interactions.csv").drop_duplicates(["user", "item"])
    is_test = log.groupby("user").cumcount(ascending=False) == 0
    result = run({"data.interactions": log[~is_test], "data.test": log[is_test], "baselines": ["ease"]})
    listed = result.load().recommend().merge(log[is_test])
    known = log[is_test]["item"].isin(log[~is_test]["item"]).sum()
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["evaluated_users"]["test"] == known
    assert metrics["results"][metrics["selected"]]["test"]["recall@10"] == pytest.approx(len(listed) / known)
    assert len(listed) > 0
