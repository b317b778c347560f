"""Later events: folded into a model, or used to judge it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recray
from recray.base.files import Location
from recray.serving.model import LoadedModel
from recray.serving.updating import updated
from tests.serving.shop import AGAIN, CUT, DEPARTMENT, JOBS, N_USERS, ONCE, after, before, lists, user_id

LATER = {"graph": after(ONCE), "ranker": after(ONCE), "baseline": after(ONCE), "repeats": after(AGAIN)}
GARDENERS = [user_id(number) for number in range(1, N_USERS, 4)]
HOSE = pd.DataFrame([{"item": "hose", "title": "Hose", "categories": "Garden|Tools", "brand": "Maker D", "price": 30}])


def events(pairs, day=30, rating=5):
    table = pd.DataFrame(pairs, columns=["user", "item"])
    time = CUT + pd.Timedelta(days=day) + pd.to_timedelta(table.index, unit="s")
    return table.assign(time=time, rating=rating, order_id=table["user"] + f"-day-{day}")


def histories(model):
    window = model.saved.window
    rows = {"user": window.user_ids[window.events.users], "item": window.item_ids[window.events.items]}
    return lists(pd.DataFrame(rows))


@pytest.mark.parametrize("name", JOBS)
def test_an_update_takes_in_events_users_and_items(copied, loaded, name):
    folder, old = copied(name), loaded(name)
    arrivals = events([("newcomer", "i1"), ("newcomer", "i5"), *((user, "hose") for user in GARDENERS[:20])])
    later = pd.concat([LATER[name], arrivals])
    done = recray.update(folder, later, items=HOSE)
    assert (done.events, done.users, done.items) == ((later["rating"] >= 3).sum(), 1, 1)

    model, log = recray.load(folder), pd.concat([JOBS[name]["data.interactions"], later]).sort_values("time")
    assert histories(model) == lists(log[log["rating"] >= 3])
    assert model.users[:-1].equals(old.users) and model.items[:-1].equals(old.items)
    found = model.recommend(["newcomer", *GARDENERS[20:]], 10, filter_seen=True)
    assert (found[found["user"] == "newcomer"]["item"][:5].map(DEPARTMENT).fillna("Garden") == "Garden").all()
    assert "hose" in set(found["item"]) and found.merge(log).empty
    assert name != "graph" or (DEPARTMENT[model.similar("hose", 3)["similar"]] == "Garden").all()
    assert model.recommend("u4", where={"category": "Tools", "brand": "Maker D", "price": 30})["item"].tolist() == [
        "hose"
    ]

    files = set(folder.iterdir())
    assert not recray.update(folder, later, items=HOSE).changed
    assert not recray.update(folder, later[10:-10]).changed
    assert set(folder.iterdir()) == files


@pytest.mark.parametrize("name", ["ranker", "repeats"])
def test_an_update_with_no_new_text_agrees_with_one_that_indexes_it_again(loaded, name):
    saved, later = loaded(name).saved, pd.concat([LATER[name], events([("u5", "undescribed")])])
    kept, rebuilt = (LoadedModel(updated(one, later)) for one in (saved, replace(saved, knowledge=None)))
    assert "undescribed" in kept.items
    # One more item shifts every TF-IDF weight a little when the text is indexed again, which may swap near ties.
    own, others = lists(kept.recommend(k=3)), lists(rebuilt.recommend(k=3))
    assert sum(own[user] == others[user] for user in others) >= 0.95 * len(others)


def test_an_updated_baseline_is_the_baseline_of_the_whole_log(copied):
    folder = copied("baseline")
    recray.update(folder, after(ONCE))
    taken = pd.crosstab(*(ONCE[ONCE["rating"] >= 3][column] for column in ("user", "item")))
    penalty = 40 * np.sqrt(taken.to_numpy().sum() / len(taken))
    inverse = np.linalg.inv(taken.T @ taken + penalty * np.eye(taken.shape[1]))
    scores = pd.Series(taken.loc["u5"].to_numpy() @ (inverse / -inverse.diagonal()), taken.columns)
    found = recray.load(folder).recommend("u5", 5)
    np.testing.assert_allclose(found["score"], scores[found["item"]], atol=1e-4)


def test_a_later_dislike_takes_a_like_back(copied, loaded):
    folder, liked = copied("graph"), histories(loaded("graph"))["u5"]
    assert recray.update(folder, events([("u5", liked[0])], rating=1)).events == -1
    model = recray.load(folder)
    assert histories(model)["u5"] == liked[1:] and liked[0] not in set(model.recommend("u5", 100)["item"])


def test_a_changed_catalogue_row_keeps_what_it_leaves_blank(copied):
    folder = copied("graph")
    assert recray.update(folder, after(ONCE)[:0], items=pd.DataFrame({"item": ["i2"], "price": [99]})).changed
    assert recray.load(folder).recommend("u5", where={"price": 99, "title": "puzzle"})["item"].tolist() == ["i2"]


def test_a_failed_update_leaves_the_old_model(copied, loaded, monkeypatch):
    folder, write = copied("graph"), Location.write
    with pytest.raises(recray.InputError, match="have none"):
        recray.update(folder, after(ONCE).drop(columns="time"))

    def killed_before_the_manifest(file, content):
        if file.name.endswith(".json"):
            raise KeyboardInterrupt
        write(file, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "write", killed_before_the_manifest)
        recray.update(folder, after(ONCE))
    assert recray.load(folder).recommend().equals(loaded("graph").recommend())
    assert recray.update(folder, after(ONCE)).changed and len(list(folder.iterdir())) == 3


def test_a_model_of_format_1_can_be_evaluated_and_updated(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/model", tmp_path / "model")
    best = recray.load(folder).recommend(k=1)[["user", "item"]].assign(time=pd.Timestamp("2030-01-01"))
    found = recray.evaluate(folder, best)
    assert (found.results[found.system]["ndcg@10"], found.promised) == (1, None)
    assert recray.update(folder, best).events == len(best)
    assert recray.load(folder).recommend().merge(best).empty


@pytest.mark.parametrize("name", ["graph", "repeats"])
def test_evaluate_agrees_with_scoring_the_lists_by_hand(trained, loaded, name):
    log = AGAIN if name == "repeats" else ONCE
    later = pd.concat([after(log), events([("stranger", "i1"), ("u5", "hose")])])
    gains, recommended, scores = 1 / np.log2(np.arange(2, 12)), lists(loaded(name).recommend()), []
    for user, items in lists(later[(later["user"] != "stranger") & (later["rating"] >= 3)]).items():
        scores.append(np.isin(recommended[user], items) @ gains / gains[: len(set(items))].sum())
    found = recray.evaluate(trained(name), pd.concat([before(log), later]))  # the old events are passed over
    assert found.users == len(scores) and found.results[found.system]["ndcg@10"] == pytest.approx(np.mean(scores))
    assert found.promised == trained(name).metrics["results"][found.system]["test"]["ndcg@10"]
    assert {"popularity", "ease"} < set(found.results) and ("buy-again" in found.results) == (name == "repeats")


def test_evaluate_says_when_to_train_again(trained, loaded):
    run, users = trained("graph"), list(loaded("graph").users)
    as_foreseen = events(loaded("graph").recommend(k=1)[["user", "item"]])
    assert recray.evaluate(run, as_foreseen).train_again is False
    assert recray.evaluate(run, as_foreseen[:5]).train_again is None
    moved_on = recray.evaluate(run, events([(user, "hose") for user in users]))
    assert moved_on.train_again and "0% of what its report promised" in str(moved_on)
    assert "recray update" in moved_on.verdict
    popular = loaded("graph").recommend("stranger", 1)["item"][0]
    assert "plain rule popularity" in recray.evaluate(run, events([(user, popular) for user in users])).verdict
    with pytest.raises(recray.InputError, match="none is later"):
        recray.evaluate(run, before(ONCE))
