"""Files as people save them give the same events as a clean one, or a message that names the cause."""

import gzip
import json
import zipfile
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recray import InputError
from recray.data import sheet, sources
from tests.data.reading import saved
from tests.support import dataset, rows

DAY = 86400
START = 1_704_067_200 + 3600  # 1 January 2024, 01:00
EVENTS = [("u1", "b", 4.5, 20), ("u1", "a", 3.0, 2), ("u1", "é", 5.0, 40), ("u2", "é", 1.5, 13), ("u2", "a", 2.0, 14)]
NAMES = ("user", "item", "rating", "timestamp")
FRAME = pd.DataFrame([(*event[:3], START + event[3] * DAY) for event in EVENTS], columns=NAMES)


def text(separator=",", header=NAMES, time=str, rating=str):
    lines = [(user, item, rating(stars), time(when)) for user, item, stars, when in FRAME.itertuples(index=False)]
    return "".join(separator.join(line) + "\n" for line in [header] * bool(header) + lines)


def spelt(form):
    return text(";", time=lambda when: datetime.fromtimestamp(when, UTC).strftime(form))


def assert_clean(data):
    assert rows(data) == [("u1", "a"), ("u1", "b"), ("u1", "é"), ("u2", "é"), ("u2", "a")]
    assert data.events.ratings.tolist() == [3.0, 4.5, 5.0, 1.5, 2.0]
    assert data.events.times.tolist() == [(START + days * DAY) * 10**9 for days in (2, 20, 40, 13, 14)]


FORMS = {
    **{f"separator {separator!r}": text(separator) for separator in (",", "\t", ";", "|", "::", " ", "   ", ", ")},
    **{f"no header {separator!r}": text(separator, None) for separator in (",", "\t", "::", " ")},
    "other names": text(header=("Customer ID", "PRODUCT_ID", "Stars", "Order Date")),
    "RecBole": text("\t", ("user_id:token", "item_id:token", "rating:float", "timestamp:float")),
    "byte-order mark": text().encode("utf-8-sig"),
    "Latin-1": text().encode("latin-1"),
    "UTF-16": text("\t").encode("utf-16"),
    "CRLF": text().replace("\n", "\r\n"),
    "blank rows": "\n" + text().replace("\n", "\n\n,,,\n"),
    "title": "Ratings, 2024 export\n\n" + text(),
    "padded title": "Ratings,,,\n,,,\n" + text(),
    "title and no header": "My ratings\n" + text(header=None),
    "Excel's hint": "sep=;\n" + text(";"),
    "decimal commas": text(";", rating=lambda stars: str(stars).replace(".", ",")),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "index column": FRAME.to_csv(),
    "unused column": FRAME.assign(note=['a,"b"\nc', "", "1", "x", None]).to_csv(index=False),
    "short rows": text(header=(*NAMES, "note")),
    "milliseconds": text(time=lambda when: str(when * 1000)),
    "day numbers": text(time=lambda when: str(when / DAY + 25569)),
    "float seconds": text(time=lambda when: f"{when}.0"),
    **{
        f"date {form}": spelt(form)
        for form in (
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%SZ",
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M",
            "%Y/%m/%d %H:%M",
            "%b %d, %Y %H:%M",
            "%d %B %Y %H:%M",
        )
    },
    "time zones": text(time=lambda when: pd.Timestamp(when, unit="s", tz="Asia/Tokyo").isoformat()),
    "JSON lines": FRAME.assign(extra=[1, "x", [2], {"a": 1}, None]).to_json(orient="records", lines=True),
    "JSON array": FRAME.to_json(orient="records", indent=1),
    "gzip": gzip.compress(text().encode()),
    "Parquet": FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"], unit="s")).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_file(tmp_path, form):
    assert_clean(dataset(saved(tmp_path, FORMS[form])))


def test_workbooks_archives_folders_globs_and_frames(tmp_path):
    FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"], unit="s")).to_excel(tmp_path / "a.xlsx", startrow=2)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("export/log.csv", text())
        archive.writestr("export/README.txt", "About this export")
    (parts := tmp_path / "parts").mkdir()
    FRAME[:2].to_csv(parts / "part-2.csv", index=False)
    FRAME[2:].to_parquet(parts / "part-10.parquet")
    (parts / "_SUCCESS").touch()
    for source in (tmp_path / "a.xlsx", tmp_path / "a.zip", parts, parts / "part-*", FRAME):
        assert_clean(dataset(source))


@pytest.mark.parametrize("form", ["csv", "json", "parquet", "frame"])
def test_ids_that_look_like_numbers_stay_apart(tmp_path, form):
    ids = ["007", "7", "7.0", "1e3", "NA"]
    frame = pd.DataFrame({"user": ids, "item": ids})
    contents = {
        "csv": frame.to_csv(index=False),
        "json": frame.to_json(orient="records"),
        "parquet": frame.to_parquet(),
    }
    data = dataset(frame if form == "frame" else saved(tmp_path, contents[form]), guests=[])
    assert rows(data) == sorted(zip(ids, ids, strict=True))


@given(st.lists(st.text("ab ,;\"'|0\n\té", min_size=1, max_size=6).map(str.strip).filter(bool), min_size=3, max_size=9))
def test_any_id_survives_a_csv(tmp_path_factory, ids):
    frame = pd.DataFrame({"user": "u", "item": ids, "rating": 3})
    found = dataset(saved(tmp_path_factory.mktemp("ids"), frame.to_csv(index=False)), repeats="merge")
    assert [item for _, item in rows(found)] == list(dict.fromkeys(ids))


@pytest.mark.parametrize(
    "times",
    [
        ("1700000000.000000002", "1700000000.000000001"),
        ("2024-01-01 00:00:00.000000002", "2024-01-01 00:00:00.000000001"),
    ],
)
def test_times_keep_their_last_digit(tmp_path, times):
    data = dataset(saved(tmp_path, "user,item,time\nu,a,{}\nu,b,{}\n".format(*times)))
    assert rows(data) == [("u", "b"), ("u", "a")]
    assert data.events.times[1] - data.events.times[0] == 1


AMBIGUOUS = "user,item,date\nu,a,01/02/2024\nu,b,02/01/2024\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (AMBIGUOUS, "row 2.*data.day_first"),
        ("user,item,date\nu,a,13/02/2024\nu,b,02/13/2024\n", "row 3.*no such month"),
        ("user,item,rating\nu,a,4\nu,b,good\n", "row 3, column rating: 'good'"),
        ("user,item,time\nu,a,1700000000\nu,b,\n", "row 3.*no time"),
        ("user,item,time\nu,a,2024-01-01\nu,b,soon\n", "row 3.*not a time"),
        ("who,what,n\nu,a,4\nu,b,3\n", "no user column.*data.columns.user"),
        ("user,item\nu,a\nu,b,c\nu,d\n", "line 3: 3 cells"),
        ('user,item\nu,a\nu,"b\nu,d\n', "line 3.*never closed"),
        ('{"user": "u", "item": "a"}\n{"user": \n', "line 3.*JSON"),
        ("", "empty"),
        ("user,item\n", "no events"),
        (b"\x00\x01\x02" * 50, "not a table"),
        (gzip.compress(text().encode())[:-9], "Can't read"),
        ("".join(f"i{n % 9},u{n},5,1700000000\n" for n in range(300)), "implausible"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        dataset(saved(tmp_path, content))


def test_settings_settle_what_a_file_leaves_open(tmp_path):
    assert rows(dataset(saved(tmp_path, AMBIGUOUS), day_first=True)) == [("u", "b"), ("u", "a")]
    assert rows(dataset(saved(tmp_path, "who,what\nu,a\n"), columns={"user": "who", "item": "What"})) == [("u", "a")]
    assert rows(dataset(saved(tmp_path, "a,u,5,1\n"), columns={"user": 1, "item": 0})) == [("u", "a")]


def test_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_ROWS", 3)
    for form in ("CRLF", "Parquet"):
        with pytest.raises(InputError, match="over the limit"):
            dataset(saved(tmp_path, FORMS[form]))
    monkeypatch.setattr(sources, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        dataset(saved(tmp_path, gzip.compress(b"a,b\n" * 10_000)))


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


PUBLISHED = {
    "MovieLens latest": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,7,4.0,964982703\n",
        "movies.csv": 'movieId,title,genres\n7,"Café, The",Action|Comedy\n',
        "links.csv": "movieId,imdbId\n7,1\n",
    },
    "MovieLens 100K": {
        "u.data": "1\t7\t4\t964982703\n",
        "u.item": ("7|Café, The|01-Jan-1995||http://x|0|1|0|0|0|1" + "|0" * 13 + "\n").encode("latin-1"),
        "u1.base": "1\t8\t4\t964982703\n",
    },
    "MovieLens 1M": {
        "ratings.dat": "1::7::4::964982703\n",
        "movies.dat": "7::Café, The::Action|Comedy\n".encode("latin-1"),
    },
    "Amazon 2018": {
        "Books_5.json.gz": gzip.compress(
            lines(
                {
                    "overall": 4.0,
                    "reviewTime": "07 30, 2000",
                    "reviewerID": "1",
                    "asin": "7",
                    "unixReviewTime": 964982703,
                }
            ).encode()
        ),
        "meta_Books.json": lines(
            {"category": ["Action", "Comedy"], "description": ["x"], "title": "Café, The", "asin": "7"}
        ),
    },
    "Amazon 2023": {
        "Books.jsonl": lines(
            {"rating": 4.0, "asin": "8", "parent_asin": "7", "user_id": "1", "timestamp": 964982703000}
        ),
        "meta_Books.jsonl": lines(
            {"main_category": "x", "title": "Café, The", "categories": ["Action", "Comedy"], "parent_asin": "7"}
        ),
    },
    "Yelp": {
        "yelp_academic_dataset_review.json": lines(
            {"user_id": "1", "business_id": "7", "stars": 4, "date": "2000-07-30 18:45:03"}
        ),
        "yelp_academic_dataset_business.json": lines(
            {"business_id": "7", "name": "Café, The", "categories": "Action, Comedy"}
        ),
    },
    "RecBole": {
        "x.inter": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t7\t4\t964982703\n",
        "x.item": "item_id:token\tmovie_title:token_seq\tclass:token_seq\n7\tCafé, The\tAction Comedy\n",
    },
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_layouts(tmp_path, name):
    for file, content in PUBLISHED[name].items():
        saved(tmp_path, content, file)
    data = dataset(tmp_path)
    assert rows(data) == [("1", "7")]
    assert (data.events.ratings[0], data.events.times[0]) == (4, 964982703 * 10**9)
    assert (data.titles[0], data.categories[0]) == ("Café, The", "Action|Comedy")


def test_kuairand_keeps_clicks_only(tmp_path):
    log = "user_id,video_id,date,hourmin,time_ms,is_click,play_time_ms\n"
    log += "0,1,20220411,1,1649675512388,1,9\n0,2,20220411,1,1649675513388,0,9\n"
    saved(tmp_path, log, "log_standard_4_08_to_4_21_pure.csv")
    saved(
        tmp_path,
        'video_id,author_id,upload_dt,tag\n1,5,2022-04-10,"39,68"\n2,5,2022-04-10,2\n',
        "video_features_basic_pure.csv",
    )
    data = dataset(tmp_path)
    assert (rows(data), data.categories[0], data.events.times[0]) == ([("0", "1")], "39|68", 1649675512388 * 10**6)


def test_a_download_is_checked_against_its_checksum(tmp_path, monkeypatch):
    import functools
    import hashlib
    import threading
    from http.server import HTTPServer, SimpleHTTPRequestHandler

    from recray import RecrayError
    from recray.data import published

    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set/ratings.csv", text())
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/set.zip"
        monkeypatch.setitem(published.DOWNLOADS, "ml-1m", (url, "md5:" + "0" * 32))
        with pytest.raises(RecrayError, match="local copy"):
            dataset("ml-1m")
        checksum = hashlib.sha256((tmp_path / "set.zip").read_bytes()).hexdigest()
        monkeypatch.setitem(published.DOWNLOADS, "ml-1m", (url, f"sha256:{checksum}"))
        assert_clean(dataset("ml-1m"))
        site.shutdown()
