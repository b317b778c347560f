"""The commands, run in this process."""

import gc
import io
import json
import signal
import sys
from dataclasses import dataclass

import pandas as pd
import pytest

import recray
from recray import cli
from tests.serving.shop import ONCE, after, before


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), na_filter=False, dtype={"user": str})


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["recray", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return Ended(ended.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    return run


def test_every_command_has_help(command):
    for name in (info.callback.__name__ for info in cli.app.registered_commands):
        assert command(name, "--help").out.startswith(f"Usage: recray {name}")


def test_lists_of_users_and_items_come_from_files(command, trained, loaded, tmp_path):
    best = loaded("graph").recommend("007", 2)["item"].tolist()
    (tmp_path / "users.txt").write_text("007\nZoë\n=cmd()\n")
    (tmp_path / "deny.txt").write_text(f"{best[0]}\ngone\n")
    ended = command("recommend", trained("graph").out, "--users", "users.txt", "--deny", "deny.txt", "-k", 1)
    assert ended.table["user"].tolist() == ["007", "Zoë", "'=cmd()"] and ended.table["item"][0] == best[1]
    assert "deny: 1 of 2" in ended.err and "users: 3 of 3" in ended.err


def test_a_history_file_and_an_output_file(command, trained, loaded, tmp_path):
    before(ONCE).query("user == '007'").assign(user="=guest").to_csv("history.csv", sep=";", index=False)
    assert command("recommend", trained("graph").out, "--history", "history.csv", "--out", "out.parquet").status == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), loaded("graph").recommend(history="history.csv"))


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        (
            "recommend --user u5 --user u6 --where category=Toys --where category=Books --cap brand=1",
            {"users": ["u5", "u6"], "where": {"category": ["Toys", "Books"]}, "cap": {"brand": 1}},
        ),
        (
            "recommend --basket i1 --basket i5 --where-not price=..5 --cap 2",
            {"basket": ["i1", "i5"], "where_not": {"price": "..5"}, "cap": 2},
        ),
        ("similar i1 i2 -k 3 --where price=10..", {"items": ["i1", "i2"], "k": 3, "where": {"price": "10.."}}),
        ("together i1", {"items": "i1"}),
        ("audience i1 -k 4 --keep-seen", {"items": "i1", "k": 4, "filter_seen": False}),
    ],
)
def test_a_command_gives_what_python_does(command, trained, loaded, words, arguments):
    name, *options = words.split()
    expected = getattr(loaded("graph"), name)(**arguments)
    pd.testing.assert_frame_equal(command(name, trained("graph").out, *options).table, expected, check_dtype=False)


def test_evaluate_and_update(command, copied):
    folder = copied("graph")
    after(ONCE).to_csv("later.csv", index=False)
    assert "lightgcn (served)" in command("evaluate", folder, "later.csv").out
    assert json.loads(command("evaluate", folder, "later.csv", "--json").out)["system"] == "lightgcn"
    assert "The model is updated" in command("update", folder, "later.csv").out
    assert "nothing was changed" in command("update", folder, "later.csv").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("recommend nowhere", "nowhere holds no saved model"),
        ("recommend RUN --users missing.txt", "missing.txt"),
        ("recommend RUN --out lists.txt", "should end in .csv or .parquet"),
        ("recommend RUN --out file/lists.csv", "file is a file"),
        ("recommend RUN --where Toys", "--where: expected FIELD=VALUE"),
        ("recommend RUN --cap two", "--cap: expected"),
        ("similar RUN \x1b[2J", r"\x1b[2J"),
        ("update RUN missing.csv", "missing.csv"),
        ("serve nowhere", "holds no saved model"),
        ("serve RUN --replicas 0", "replicas"),
    ],
)
def test_a_fault_is_a_message_with_status_2(command, trained, tmp_path, words, message):
    (tmp_path / "file").touch()
    ended = command(*words.replace("RUN", trained("graph").out).split())
    assert (ended.status, ended.out) == (2, "") and message in ended.err and "\x1b" not in ended.err


def test_check_describes_the_data_and_leaves_nothing_behind(command, tmp_path):
    ONCE.to_csv("log.csv", index=False)
    ended = command("check", "data.interactions=log.csv", "llm.engine=none")
    assert ended.status == 0 and "120 users" in ended.out
    assert ended.out.splitlines() == recray.check("llm.engine=none", interactions="log.csv")["lines"]
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]
