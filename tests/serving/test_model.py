"""A saved model, in Python."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import recray
from recray.serving import model as model_module
from tests.serving.shop import AGAIN, DEPARTMENT, ITEMS, JOBS, N_USERS, ODD_USERS, ONCE, before, lists, partner
from tests.support import run_locally

LOG = before(ONCE)
GARDEN = ["i1", "i5", "i9", "i13"]


@pytest.fixture(params=["graph", "ranker"])
def model(request, loaded):
    return loaded(request.param)


def items_of(frame):
    return frame["item"].tolist()


def test_the_jobs_serve_the_systems_that_they_are_named_for(loaded):
    assert [loaded(name).system for name in JOBS] == ["lightgcn", "irl", "ease", "irl"]


def test_everyone_gets_unseen_items_in_their_own_ids(model):
    found = model.recommend(k=7)
    assert list(found.columns) == ["user", "item", "rank", "score"]
    assert set(ODD_USERS.values()) < set(found["user"]) == set(LOG["user"])
    assert found["rank"].tolist() == [*range(1, 8)] * N_USERS
    assert (found.groupby("user")["score"].diff().dropna() <= 0).all()
    assert found.merge(LOG).empty  # not even the items rated too low to train on
    assert items_of(model.recommend("007", 7)) == lists(found)["007"]
    assert not model.recommend(filter_seen=False).merge(LOG).empty


def test_blocks_have_the_same_columns_and_the_same_rows(loaded, monkeypatch):
    users = ["u5", "u6", "stranger"]
    whole = loaded("graph").recommend(users, 3)
    monkeypatch.setattr(model_module, "BLOCK_ROWS", 3)
    pd.testing.assert_frame_equal(loaded("graph").recommend(users, 3), whole, atol=1e-5)


def test_allow_and_deny_lists(model):
    best = items_of(model.recommend("007"))
    assert set(model.recommend("007", allow=[*best[:3], "unsold"], deny=best[0])["item"]) == {*best[1:3], "unsold"}
    everything = model.recommend("007", 10_000)["item"]
    assert sorted(everything) == sorted(set(ITEMS["item"]) - set(LOG[LOG["user"] == "007"]["item"]))


def test_a_list_says_how_many_matched_and_is_refused_if_none_did(loaded, capsys):
    model = loaded("graph")
    model.recommend("u5", deny=["i1", "i2", "x"])
    assert "2 of 3" in capsys.readouterr().err
    for given in ({"users": ["x", "y"]}, {"deny": ["x"]}, {"allow": ["x", "y"]}, {"history": {"g": ["x", "y"]}}):
        with pytest.raises(recray.InputError, match=f"^{next(iter(given))}"):
            model.recommend(**given)


def test_new_users(model):
    found = model.recommend(history={"guest": [*GARDEN, "never heard of"]}, k=5, explain=True)
    assert (DEPARTMENT[found["item"]] == "Garden").all()
    assert not set(found["item"]) & set(GARDEN)
    assert found["reason"].str.contains("Doormat").all()
    mixed = model.recommend(["stranger", "007"], 1)
    assert mixed["fallback"].tolist() == [True, False]
    counts = LOG[LOG["rating"] >= 3]["item"].value_counts()
    assert counts[mixed["item"][0]] == counts.max()
    assert items_of(model.recommend("stranger", 1)) == [mixed["item"][0]]
    assert model.recommend([]).empty


def test_a_history_of_one_item_or_of_none(model):
    found = model.recommend(history={"one": "i13", "none": []}, k=3)
    assert lists(found)["one"] == items_of(model.recommend(history=["i13"], k=3))
    assert lists(found, column="fallback") == {"one": [False] * 3, "none": [True] * 3}


def test_a_history_is_read_by_the_rules_of_training(model):
    low = pd.DataFrame({"user": "g", "item": items_of(model.recommend("stranger", 2)), "rating": 1})
    found = model.recommend(history=low)
    assert found["fallback"].all() and found.merge(low).empty  # no likes, and yet seen


@pytest.mark.parametrize("name", JOBS)
def test_an_unchanged_history_gives_the_same_list(loaded, name):
    model, log = loaded(name), JOBS[name]["data.interactions"]
    expected = lists(model.recommend())
    assert lists(model.recommend(history=log)) == expected
    assert lists(model.recommend(history=lists(log))) == expected
    assert lists(model.recommend(events=log)) == expected


def test_latest_events_are_added_to_a_users_own(model):
    toys = list(DEPARTMENT[DEPARTMENT == "Toys"].index[:16])
    found = model.recommend(["u5", "u6"], 20, events={"u5": toys})
    assert lists(found)["u6"] == items_of(model.recommend("u6", 20))
    assert not set(lists(found)["u5"]) & {*toys, *lists(LOG)["u5"]}
    assert (DEPARTMENT[lists(found)["u5"][:10]] == "Toys").sum() >= 3
    with pytest.raises(recray.InputError, match="events: none is of the users"):
        model.recommend("u6", events={"u5": toys})


def test_a_basket_is_not_recommended_for_itself_where_repeats_are(loaded):
    model, usual = loaded("repeats"), set(lists(before(AGAIN))["u5"])
    own = items_of(model.recommend("u5", 4))
    assert set(own) <= usual
    assert not set(own[:2]) & set(model.recommend("u5", basket=own[:2])["item"])
    assert set(own[2:]) < set(model.recommend("u5", basket=own[:2])["item"])
    for given in ({"basket": GARDEN}, {"history": GARDEN}, {"history": {"guest": GARDEN}}):
        assert not set(GARDEN) & set(model.recommend(**given)["item"])
    assert set(GARDEN) & set(model.recommend(history=GARDEN, filter_seen=False)["item"])


def test_an_item_with_no_events_is_reached_by_its_text(model):
    assert DEPARTMENT[model.similar("unsold", 1)["similar"][0]] == "Garden"
    assert "unsold" in set(model.similar("i1", by_text=True)["similar"])
    assert (DEPARTMENT[model.recommend(history=["unsold"], k=3)["item"]] == "Garden").any()


def test_similar_items_and_exports(loaded):
    model = loaded("graph")
    vectors = model.embeddings().set_index("item")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert model.similar("i3", 3)["similar"].tolist() == (units @ units.loc["i3"]).nlargest(4).index[1:].tolist()
    assert model.embeddings("users").shape == (N_USERS, 17)
    assert model.edges().empty
    with pytest.raises(recray.InputError, match="'x' is in neither"):
        model.similar(["i3", "x"])


def test_bought_together_comes_from_baskets(loaded):
    found = loaded("repeats").together(["i1", "i2", "unsold"])
    assert lists(found, "item", "together") == {"i1": [partner("i1")], "i2": [partner("i2")]}
    orders = (before(AGAIN)["item"] == "i1").sum()
    assert found["score"][0] == pytest.approx(orders / (orders + 3))


def test_the_best_users_for_an_item(loaded):
    home = DEPARTMENT[LOG["item"]].groupby(LOG["user"].to_numpy()).first()
    found = loaded("graph").audience(["i1", "unsold"], 5)
    assert found["rank"].tolist() == [1, 2, 3, 4, 5] * 2
    assert (home[found["user"]] == "Garden").all() and found.merge(LOG).empty
    assert len(loaded("repeats").audience("i1", 3).merge(AGAIN)["user"].unique()) == 3


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    log = pd.DataFrame({"user": pd.factorize(LOG["user"])[0] + 300, "item": LOG["item"].str[1:].astype(int)})
    job = {"llm.engine": "none", "baselines": [], "ranker.name": "none", "model.epochs": 1}
    job["augment.edges"] = pd.DataFrame({"user": [300], "item": [1]})
    return log, run_locally(job, {"data.interactions": log, "out": str(tmp_path_factory.mktemp("numbered"))}).load()


def test_integer_ids_come_back_as_integers(numbered):
    log, model = numbered
    assert model.recommend().merge(log).empty
    tables = model.recommend(301), model.similar(1), model.together(1), model.audience(1), model.embeddings()
    assert all(table.iloc[:, 0].dtype == np.int64 for table in tables)
    assert all(table.iloc[:, 1].dtype == np.int64 for table in tables[:4])
    assert model.edges().to_numpy().tolist() == [[300, 1]]
    assert model.recommend([301.0], 3).equals(model.recommend(301, 3))


def test_a_deny_list_denies_in_any_form(numbered, tmp_path):
    model = numbered[1]
    best = items_of(model.recommend(301, 3))
    (tmp_path / "floats.csv").write_text("item\n" + "".join(f"{item}.0\n" for item in best))
    (tmp_path / "line.txt").write_text(",".join(map(str, best)))
    for deny in (torch.tensor(best), np.array(best, float), tmp_path / "floats.csv", str(tmp_path / "line.txt")):
        assert not set(best) & set(model.recommend(301, deny=deny)["item"])


def test_help_and_repr_are_enough(trained, loaded):
    model = loaded("graph")
    arguments = inspect.signature(model.recommend).parameters
    assert all(f" {name}: " in model.recommend.__doc__ for name in arguments)
    assert set(arguments) < set(inspect.signature(model.batches).parameters)
    winner = {"trial": 3, "settings": {"model.dim": 8}, "valid": 0.1, "test": 0.2, "run": "x"}
    study = recray.api.Study("runs/study", pd.DataFrame(index=range(500)), winner)
    for shown, fact in ((model, "120 users"), (trained("graph"), "serves lightgcn"), (study, "Trial 3 won")):
        assert fact in repr(shown) and len(repr(shown).splitlines()) <= 4


def test_a_model_can_be_sent_to_another_process(loaded):
    assert pickle.loads(pickle.dumps(loaded("graph"))).recommend("u5").equals(loaded("graph").recommend("u5"))


@pytest.mark.parametrize("part", ["*[0-9a-f].safetensors", "*.histories.safetensors", "*.json"])
def test_a_damaged_model_is_refused(copied, part):
    file = next(copied("graph").glob(part))
    with open(file, "r+b") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(bytes(64))
    with pytest.raises(recray.InputError, match=f"{file.name} is damaged"):
        recray.load(file.parent)


def test_a_folder_with_no_model_is_refused(tmp_path):
    (tmp_path / "model").write_text("a file")
    for folder in (tmp_path, tmp_path / "model", tmp_path / "missing"):
        with pytest.raises(recray.InputError, match="holds no saved model"):
            recray.load(folder)


def test_a_model_of_format_1_still_opens():
    folder = Path(__file__).parents[1] / "stored/format-1"
    expected = pd.read_csv(folder / "recommendations.csv", dtype={"user": str, "item": str})
    pd.testing.assert_frame_equal(recray.load(folder).recommend(k=3), expected, check_dtype=False, atol=1e-3)


def test_titles_stay_text_in_the_report(trained):
    page = (Path(trained("graph").out) / "report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page, 'src="http' in page) == (False, True, False)


FORKING = """
import os, signal, sys, recray
models = [recray.load(folder) for folder in sys.argv[1:]]
before = [model.recommend()["item"].tolist() for model in models]
assert not {"ray", "torch", "sklearn"} & set(sys.modules), "recommending is slow to start"
import torch
torch.set_num_threads(2)
torch.ones(2**20).cos()
if not os.fork():
    signal.alarm(60)
    os._exit(before != [model.recommend()["item"].tolist() for model in models])
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.slow
def test_a_copied_model_needs_no_ray_or_torch_and_answers_after_a_fork(copied):
    subprocess.run([sys.executable, "-c", FORKING, *(copied(name, name) for name in JOBS)], check=True)
