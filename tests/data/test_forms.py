"""However one log or one title is written, the same comes back."""

import csv
import gzip
import io
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.reading import saved, tables

HEADERS = (
    ("user", "item", "quantity", "timestamp", "basket"),
    ("Customer ID", "StockCode", "Qty", "Invoice Date", "InvoiceNo"),
    ("VISITOR_ID", "PRODUCT_ID", "UNITS", "EVENT_TIME", "SESSION_ID"),
)
DATES = (
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%d %H:%M:%S UTC",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M %p",
    "%d %b %Y %H:%M",
    "%Y%m%d%H%M%S",
)
TIMES = (
    *(lambda times, form=form: times.dt.strftime(form) for form in DATES),
    lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").map(pd.Timestamp.isoformat),
    lambda times: (times - pd.Timestamp(0)) // pd.Timedelta("1s"),
    lambda times: (times - pd.Timestamp(0)) // pd.Timedelta("1ms"),
    lambda times: (times - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"),
)
USERS = (
    lambda users: users.astype("Int64"),
    lambda users: users if users.hasnans else users.astype(int),  # floats only in the files that have guests
    lambda users: users.map(lambda user: "NULL" if np.isnan(user) else f" {user:.0f} "),
)


def invented_log(rng):
    guests = rng.choice([5, 150, 1100])
    users = [np.nan] * guests + [rng.randrange(301, 309) for _ in range(40)]
    return pd.DataFrame(
        {
            "user": users,
            "item": [rng.choice(["007", "7", "café", "NA", "a b", 'x,"y";z']) for _ in users],
            "quantity": [rng.choice([1, 2, 12, -1]) for _ in users],
            "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.sample(range(40_000), len(users)), "min"),
            "basket": [f"b{at // 2}" for at in range(len(users))],
        }
    )


def written(frame, rng):
    form = rng.choice(["csv"] * 5 + ["lines", "array", "parquet"] + ["xlsx"] * (len(frame) < 100))
    if form == "parquet":
        return frame.to_parquet(index=False)
    if form == "xlsx":
        frame.to_excel(book := io.BytesIO(), index=False, startrow=rng.choice([0, 2]))
        return book.getvalue()
    if form == "csv":
        separator = rng.choice(",;\t|")
        text = rng.choice(["", "Sales export\n\n"]) + frame.to_csv(
            sep=separator,
            decimal=rng.choice(".,") if separator == ";" and not frame.isna().any(axis=None) else ".",
            index=rng.random() < 0.2,
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n", "\r"]),
        )
    else:
        text = frame.to_json(orient="records", lines=form == "lines", force_ascii=False, double_precision=12)
    content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(content) if rng.random() < 0.2 else content


def events(found):
    log, guests = found.log, found.guests
    users = [user.removesuffix(".0") for user in log.user_ids[log.users]]
    rows = list(zip(users, log.item_ids[log.items], log.times, log.quantities, strict=True))
    withdrawn = [None] * len(found.liked) if found.withdrawn is None else found.withdrawn
    liked = [(rows[row], time) for row, time in zip(found.liked, withdrawn, strict=True)]
    return sorted(rows), sorted(liked), sorted(zip(guests.times, guests.item_ids[guests.items], strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_one_log_written_in_many_ways_gives_the_same_events(tmp_path, seed):
    rng = random.Random(seed)
    log = invented_log(rng)
    header, spell_users, spell_times = rng.choice(HEADERS), rng.choice(USERS), rng.choice(TIMES)
    cuts = [0, *sorted(rng.sample(range(1, len(log)), rng.randrange(3))), len(log)]
    for number, rows in enumerate(map(slice, cuts, cuts[1:])):
        part = log[rows].assign(user=spell_users(log["user"][rows]), time=spell_times(log["time"][rows]))
        part = part.set_axis(header, axis=1)[rng.sample(header, len(header))]
        saved(tmp_path, written(part, rng), f"part-{number}")
    expected = events(tables(log))
    assert len(expected[0]) == 40
    assert events(tables(tmp_path)) == expected


TITLES = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=30)
AWKWARD = st.sampled_from(
    ["Harbour™", "cafe\u0301", "Ã©", "한국어", "a\rb", "a\r\nb", '"x" y', "NA", "a::b", ', "', "\x01"]
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    titles=st.lists((TITLES | AWKWARD).filter(lambda title: title == title.strip()), min_size=1, max_size=5),
    form=st.sampled_from([",", ";", "\t", "json", "parquet", "frame"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_title_comes_back_unchanged(tmp_path_factory, titles, form, encoding):
    items = pd.DataFrame({"item": [f"p{at}" for at in range(len(titles))], "title": titles})
    source = items
    if form == "parquet":
        source = saved(tmp_path_factory.mktemp("titles"), items.to_parquet())
    elif form != "frame":
        as_json = items.to_json(orient="records", force_ascii=False)
        text = as_json if form == "json" else items.to_csv(sep=form, index=False, lineterminator="\r\n")
        source = saved(tmp_path_factory.mktemp("titles"), text.encode(encoding))
    assert tables(items[["item"]].assign(user="u"), items=source).catalogue["title"].tolist() == titles
