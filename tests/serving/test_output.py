"""Output files and console text."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recray.base.console import say
from recray.serving.output import as_csv, write


def test_a_formula_is_marked_as_text():
    cells = ["=1+1", "@SUM(A1)", "+cmd|'x'!A0", "-Mh_7", "-5"]
    assert as_csv(pd.DataFrame({"id": cells}), header=False).split() == [f"'{cell}" for cell in cells[:3]] + cells[3:]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text('a=1+\r\n\x1b\x9b\x00,"é\u2028', max_size=8), st.sampled_from([object, "string"]))
def test_any_text_stays_in_its_cell(title, dtype):
    text = as_csv(pd.DataFrame({"title": pd.Series([title], dtype=dtype), "rank": 1}), header=False)
    [[cell, rank]] = csv.reader(io.StringIO(text, newline=None))
    assert rank == "1" and not cell.lstrip().startswith("=")
    assert text.replace("\n", "").isprintable()


def test_the_console_spells_out_control_codes(capsys):
    say("Book\r\x1b[2J[bold]")
    assert capsys.readouterr().err == "Book\\r\\x1b[2J[bold]\n"


@pytest.mark.parametrize(("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_a_failed_output_keeps_the_old_file(tmp_path, name, read):
    def failing():
        yield pd.DataFrame({"a": [3]})
        raise RuntimeError

    write([pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [2]})], str(tmp_path / name))
    with pytest.raises(RuntimeError):
        write(failing(), str(tmp_path / name))
    assert read(tmp_path / name)["a"].tolist() == [1, 2]
    assert [file.name for file in tmp_path.iterdir()] == [name]
