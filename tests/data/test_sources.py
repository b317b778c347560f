"""Which files a setting names, and how they are unpacked."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys

import pandas as pd
import pytest

from recray import InputError
from recray.data import sources
from tests.data.reading import likes, saved, tables

LOG = pd.DataFrame({"user": ["u1", "u1", "u2"], "item": ["a", "b", "a"]})
PAIRS = [("u1", "a"), ("u1", "b"), ("u2", "a")]
STORED = "1700000000000000000-0123abcd"


def names(source):
    return [part.file.name for part in sources.expand(str(source), "data.interactions")]


def test_what_recray_wrote_is_not_data(tmp_path):
    for run in ("", "runs/first/"):
        saved(tmp_path, "# Written by recray: every setting of this run.\n", f"{run}config.yaml")
        saved(tmp_path, "{}", f"{run}metrics.json")
    for name in (
        "runs/first/recommendations.csv",
        f"copied/{STORED}.json",
        f"copied/{STORED}.histories.safetensors",
        f"store/stages/data-1/{STORED}.json",
        "store/replies/a.jsonl",
        "data/log.csv",
    ):
        saved(tmp_path, "{}", name)
    saved(tmp_path, "mine: true\n", "data/config.yaml")
    assert names(tmp_path) == names(tmp_path / "**/*.*") == ["log.csv"]
    assert names(tmp_path / "runs/first/recommendations.csv") == ["recommendations.csv"]


def test_globs(tmp_path):
    for name in ("a1.csv", "a10.csv", "a2.csv", "b.txt", "x/a3.csv", "x/y/a4.csv", "[old]/c.csv"):
        saved(tmp_path, "", name)
    assert names(tmp_path / "a*.csv") == ["a1.csv", "a2.csv", "a10.csv"]
    assert names(tmp_path / "*/a?.csv") == ["a3.csv"]
    assert names(tmp_path / "**/a[14].csv") == ["a1.csv", "a4.csv"]
    assert names(tmp_path / "[old]") == ["c.csv"]


@pytest.mark.parametrize("packing", [gzip, bz2, lzma])
def test_packed_files(tmp_path, packing):
    assert likes(tables(saved(tmp_path, packing.compress(LOG.to_csv().encode())))) == PAIRS


def test_a_gzip_past_the_limit_is_refused_from_its_start(tmp_path):
    """The bytes after the first members are no gzip, so unpacking that far would give another message."""
    member = gzip.compress(b"u,i\n" * 2**22)  # 16 MiB
    content = (member * 12).ljust(len(member) * 9 * 64, b"x")
    with pytest.raises(InputError, match=r"about [89]\.\d GiB, over the limit"):
        tables(saved(tmp_path, content, "log.csv.gz"))


def test_a_log_that_was_cut_into_pieces_keeps_its_header(tmp_path):
    saved(tmp_path, "item,user\ni1,u1\n", "part-1")
    saved(tmp_path, "i2,u1\ni3,u2\n", "part-2")
    saved(tmp_path, "item,user\n", "part-3")
    assert likes(tables(tmp_path)) == [("u1", "i1"), ("u1", "i2"), ("u2", "i3")]


def test_a_workbooks_sheets_with_one_header_are_one_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        LOG[:2].to_excel(book, sheet_name="2023", index=False)
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        LOG[2:].to_excel(book, sheet_name="2024", index=False)
    assert likes(tables(tmp_path / "log.xlsx")) == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        *(LOG.to_json(orient=orient) for orient in ("columns", "split", "table", "index")),
        json.dumps(LOG.to_dict("list")),
        json.dumps({"count": 3, "items": LOG.to_dict("records")}),
        "\n".join(json.dumps({"user": {"id": user, "plan": "free"}, "item": item}) for user, item in PAIRS),
    ],
    ids=lambda content: content[:20],
)
def test_json_shapes(tmp_path, content):
    assert likes(tables(saved(tmp_path, content, "log.json"))) == PAIRS


@pytest.mark.slow
def test_finding_files_imports_nothing_heavy():
    code = "import sys, recray.data.published; assert not {'pandas', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
