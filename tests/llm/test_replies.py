"""The reply store finds what it was given, and says what it has lost."""

from pathlib import Path

import numpy as np
import pytest

from recray.base.files import Location
from recray.llm import replies
from recray.llm.messages import Reply, Request
from recray.llm.replies import ReplyStore


@pytest.fixture
def store(tmp_path):
    return ReplyStore.of(Location.of(tmp_path), "a/model")


def test_replies_of_format_1_are_still_found():
    store = ReplyStore.of(Location.of(Path(__file__).parents[1] / "stored/format-1"), "a/model")
    key = Request("Which one?", "token", 2, 1).key
    assert store.find({key}) == {key: Reply("A", {"A": -0.5, "B": -1.0}, prompt_tokens=9)}


def test_other_options_are_another_request():
    keys = {
        Request("List", "likelihood", 2, 16, options=options).key for options in (("a", "b"), ("b", "a"), ("ab", ""))
    }
    assert len(keys) == 3


@pytest.mark.parametrize("content", ['{"text": "', "[]", "{}", '{"text": "A", "logprobs": 3}', "\0\0\0"])
def test_a_damaged_loose_reply_is_named_and_counts_as_missing(store, content, capsys):
    store.add("batch", "joined", Reply("A", {"A": -0.5, "B": -np.inf}))
    store.join()
    store.add("batch", "loose", Reply("B"))
    (store.folder / "loose/batch/bad.json").write(content)
    found = store.find({"joined", "loose", "bad"})
    assert found == {"joined": Reply("A", {"A": -0.5, "B": -np.inf}), "loose": Reply("B")}
    assert "bad.json is damaged" in capsys.readouterr().err


def test_damage_anywhere_in_a_file_never_changes_a_reply_and_no_loss_is_silent(store, monkeypatch, capsys):
    monkeypatch.setattr(replies, "ROW_GROUP", 20)
    rng = np.random.default_rng(0)
    kept = {f"{at:032}": Reply("A", {"A": -rng.random()}) for at in range(100)}
    for key, reply in kept.items():
        store.add("batch", key, reply)
    store.join()
    (file,) = store.folder.files()
    whole, counts = file.read(), set()
    damaged = [whole[:at] + bytes(64) + whole[at + 64 :] for at in range(0, len(whole) - 64, 61)]
    for number, content in enumerate([b"", whole[:500], *damaged]):
        file.delete()
        (file := store.folder / f"{number}.parquet").write(content)
        found = store.find(kept.keys())
        assert all(kept[key] == reply for key, reply in found.items())
        assert len(found) == 100 or f"{number}.parquet is damaged" in capsys.readouterr().err
        counts.add(len(found))
    assert {0, 80} <= counts
