"""A saved model, through Python and the command line."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recray
from recray.data.sample import generate
from tests.support import QUICK, cli

TABLES = generate(150, 96)
ODD = {"u0": "007", "u1": "NA", "u2": "=cmd()"}
LOG = TABLES["interactions"].replace({"user": ODD})
NEW = {"item": "unsold", "title": "The Silent Detective, Book 1", "categories": "Mystery"}
ITEMS = pd.concat([TABLES["items"].assign(title=lambda items: items["title"] + "<script>"), pd.DataFrame([NEW])])


@pytest.fixture(scope="module", params=["irl", "none"])
def run(request, tmp_path_factory, ray_cluster):
    edges = pd.DataFrame(
        {"user": ["007"], "item": [next(i for i in LOG["item"] if i not in set(LOG[LOG["user"] == "007"]["item"]))]}
    )
    job = {
        "ranker.name": request.param,
        "llm.engine": "none",
        "data.min_rating": 3,
        "augment.edges": edges,
        "model.epochs": 30,
    }
    return recray.run(QUICK, job, interactions=LOG, items=ITEMS, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def model(run):
    return recray.load(run)


def test_everyone_gets_unseen_items_in_their_own_ids(model):
    found = model.recommend(k=7)
    assert list(found.columns) == ["user", "item", "rank", "score"]
    assert set(ODD.values()) < set(found["user"]) == set(LOG["user"])
    assert found["rank"].tolist() == [*range(1, 8)] * 150
    assert (found.groupby("user")["score"].diff().dropna() <= 0).all()
    assert found.merge(LOG).empty  # not even the items rated too low to train on
    assert model.recommend("007", 7)["item"].tolist() == found[found["user"] == "007"]["item"].tolist()
    assert not model.recommend(filter_seen=False).merge(LOG).empty


def test_allow_and_deny_lists(model):
    best = model.recommend("007")["item"].tolist()
    assert set(model.recommend("007", allow=[*best[:3], "unsold"], deny=best[0])["item"]) == {*best[1:3], "unsold"}
    everything = model.recommend("007", 10_000)["item"]
    assert sorted(everything) == sorted(set(ITEMS["item"]) - set(LOG[LOG["user"] == "007"]["item"]))


def test_new_users(model):
    genres = ITEMS.set_index("item")["categories"]
    history = list(genres[genres == "Fantasy"].index[:5])
    found = model.recommend(history={"guest": [*history, "never heard of"]}, k=5, explain=True)
    assert (genres[found["item"]] == "Fantasy").mean() >= 0.6
    assert not set(found["item"]) & set(history)
    assert found["reason"].str.contains("Book").all()
    mixed = model.recommend(["stranger", "007"], 1)
    assert mixed["fallback"].tolist() == [True, False]
    assert mixed["item"][0] == LOG[LOG["rating"] >= 3].drop_duplicates(["user", "item"])["item"].value_counts().index[0]
    assert model.recommend([]).empty


def test_an_item_with_no_events_is_reached_by_its_text(model):
    twin = ITEMS["item"].iloc[0]
    assert model.similar("unsold", 1)["similar"][0] in set(ITEMS["item"].iloc[:4])
    assert "unsold" in set(model.similar(twin, by_text=True)["similar"])
    assert model.recommend(history=["unsold"], k=3)["item"].isin(ITEMS[ITEMS["categories"] == "Mystery"]["item"]).any()


def test_similar_items_and_exports(model):
    vectors = model.embeddings().set_index("item")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    item = vectors.index[3]
    assert model.similar(item, 3)["similar"].tolist() == (units @ units.loc[item]).nlargest(4).index[1:].tolist()
    assert (model.embeddings("users").shape, model.edges()["user"].tolist()) == ((150, 17), ["007"])


def test_a_copied_model_needs_no_other_file_and_no_ray(run, model, tmp_path):
    shutil.copytree(Path(run.out) / "model", tmp_path / "copy")
    code = "import sys, recray; print(*recray.load('copy').recommend('NA')['item']); assert 'ray' not in sys.modules"
    found = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert found.stdout.split() == model.recommend("NA")["item"].tolist()


def test_the_command_line(run, model, tmp_path):
    (tmp_path / "users.txt").write_text("007\nNA\n=cmd()\n")
    printed = pd.read_csv(
        io.StringIO(cli("recommend", run.out, "--users", tmp_path / "users.txt", "-k", 1).stdout),
        dtype=str,
        na_filter=False,
    )
    assert printed["user"].tolist() == ["007", "NA", "'=cmd()"]
    LOG[LOG["user"] == "007"].assign(user="=guest").to_csv(tmp_path / "history.csv", sep=";", index=False)
    cli("recommend", run.out, "--history", tmp_path / "history.csv", "--out", tmp_path / "out.parquet", check=True)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), model.recommend(history=tmp_path / "history.csv")
    )


def test_text_stays_text(run):
    page = (Path(run.out) / "report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page, 'src="http' in page) == (False, True, False)


def test_buying_again(tmp_path, ray_cluster):
    rng = np.random.default_rng(0)
    staples = rng.integers(200, size=(60, 3))
    log = pd.DataFrame(
        [(user, rng.choice(staples[user])) for user in range(60) for _ in range(20)], columns=["user", "item"]
    )
    result = recray.run(QUICK, "ranker.name=irl", "data.repeats=keep", interactions=log, out=tmp_path)
    assert result.metrics["results"]["irl"]["test"]["recall@10"] > 0.95
    assert set(result.load().recommend(0, 3)["item"]) == set(map(str, staples[0]))


def test_a_model_of_format_1_still_opens():
    folder = Path(__file__).parents[1] / "stored/format-1"
    expected = pd.read_csv(folder / "recommendations.csv", dtype={"user": str, "item": str})
    pd.testing.assert_frame_equal(recray.load(folder).recommend(k=3), expected, check_dtype=False, atol=1e-3)
