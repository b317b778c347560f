"""The page and its figures for whole runs, checked against the raw log."""

import html
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recray.models.baselines import BASELINES
from recray.report.pages import render_run, render_study
from recray.report.verdict import llm_notes
from tests.pipeline.support import served
from tests.report.support import shop_log
from tests.support import QUICK, run_locally

MARKUP = '<script>alert(1)</script> {{ 7 * 7 }} & "so" on'
TEST_FROM = pd.Timestamp("2024-03-04")
VOID_TAGS = {"meta", "img"}


LOG = shop_log()
ITEMS = pd.DataFrame({"item": [f"i{item}" for item in range(60)], "title": [MARKUP, "Milk"] * 30})


class Page(HTMLParser):
    """A page's visible `text` and its `tags`. It refuses a tag that is closed out of turn."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self._open, self._texts = source, [], [], []
        self.feed(source)
        assert not self._open
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._texts.append(" " if tag == "small" else "")
        if tag not in VOID_TAGS:
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self._texts.append(" " if tag in ("td", "th", "small") else "")

    def handle_data(self, data):
        if not {"style", "title"} & set(self._open):
            self._texts.append(data)

    def section(self, heading):
        return Page(self.source.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0])


def page_of(run):
    return Page((Path(run.out) / "report.html").read_text())


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    data = {"data.interactions": LOG, "data.items": ITEMS, "data.horizon": "7d"}
    return QUICK | data | {"llm.engine": "none", "store": tmp_path_factory.mktemp("store")}


@pytest.fixture(scope="module")
def shop(job, tmp_path_factory):
    return run_locally(
        job, {"out": tmp_path_factory.mktemp("shop"), "baselines": list(BASELINES), "ranker.name": "irl"}
    )


def test_the_page_opens_with_the_verdict(shop):
    assert page_of(shop).text.startswith(" ".join(shop.verdict.split()))
    assert "covering 4 Mar to 10 Mar 2024" in shop.verdict
    assert "of 60 returning users" in shop.verdict


def test_each_rival_is_the_best_on_the_same_part_of_the_validation(shop):
    results, selected = shop.metrics["results"], shop.metrics["selected"]
    others = [name for name in results if (name in BASELINES) != (selected in BASELINES)]
    for suffix in ("", "_new", "_repeat"):
        found = shop.metrics["headlines"][f"test{suffix}"]
        assert found["rival"] == max(others, key=lambda name: results[name][f"valid{suffix}"]["ndcg@10"])
        own, rival = (results[name][f"test{suffix}"]["hr@10"] for name in (selected, found["rival"]))
        assert found["lead"]["hr@10"]["gain"] == pytest.approx(own - rival)


def test_it_shows_each_kind_of_item_and_user_at_each_cut(shop):
    selected, users = shop.metrics["selected"], shop.metrics["headlines"]
    text, results = page_of(shop).section(f"How {selected} did").text, shop.metrics["results"][selected]
    assert set(results) == {"valid", "valid_new", "valid_repeat", "test", "test_new", "test_repeat", "test_new_users"}
    assert users["test_new_users"]["users"] == 10
    for part, figures in results.items():
        dates = "4 Mar to 10 Mar 2024" if part.startswith("test") else "26 Feb to 3 Mar 2024"
        rival = shop.metrics["results"][users[part]["rival"]][part]
        hit_rates = f"{figures['hr@10']:.1%}"
        if part != "test_new_users":  # whom all the systems give the same list
            hit_rates += f" {rival['hr@10']:.1%}"
        assert f"{dates} {users[part]['users']} users {hit_rates} {figures['ndcg@10']:.4f}" in text


def test_sample_users_show_every_hit_though_titles_are_shared(shop):
    samples, section = shop.metrics["samples"], page_of(shop).section("Sample users")
    for user in samples:
        own = LOG[LOG["user"] == user["user"]]
        before, taken = set(own["item"][own["time"] < TEST_FROM]), set(own["item"][own["time"] >= TEST_FROM])
        assert user["hits"] == [item in taken for item in user["recommended_ids"]]
        assert user["had_before"] == [item in before for item in user["recommended_ids"]]
        assert len(user["missed"]) == len(taken - set(user["recommended_ids"]))
        assert f"User {user['user']} Took {len(taken)} item" in section.text
    assert section.source.count("<mark>") == sum(sum(user["hits"]) for user in samples) > len(samples)


def test_terms_and_systems_are_explained_where_they_first_appear(shop):
    source = page_of(shop).source.split("<body>")[1]
    for term in ("validation", "horizon", "cut", "hit rate", "recall", "long tail", "coverage", "feature", "epoch"):
        prose = re.sub(r"<h[23]>.*?</h[23]>", "", source)  # a heading may come just before
        first = re.search(rf"(<dfn>)?\b{term}s?\b", prose, re.IGNORECASE)
        assert first[1], term
    text = page_of(shop).text
    assert text.index("NDCG@10") == text.index("NDCG@10, a score from 0 to 1")
    for name, description in shop.metrics["systems"].items():
        first = re.search(rf"(?<![\w-]){name}(?![\w-])", text.replace("at random", "at ______")).start()
        assert description in text[first : first + len(name + description) + 20], name


def test_text_stays_text_and_nothing_is_loaded(shop):
    page = page_of(shop)
    assert MARKUP in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "img", "iframe", "a"}
    assert "default-src 'none'" in html.unescape(page.source)


def test_the_features_that_tell_staples_apart_matter_most(shop):
    features, text = shop.metrics["features"]["irl"], page_of(shop).section("Which features matter").text
    assert set(features) == {"own", "new"}
    assert sum(features["own"].values()) == pytest.approx(1)
    first, share = next(iter(features["own"].items()))
    assert any(name.startswith("own ") for name in list(features["own"])[:3])
    assert f"the user has had {first}{share:.1%}" in text


def test_features_are_listed_by_their_share(shop):
    features = {"irl": {"own": {f"<i>{place}": (12 - place) / 78 for place in range(12)}, "new": {"trend": 1.0}}}
    text = Page(render_run(shop.metrics | {"features": features})).section("Which features matter").text
    assert "irl, for items that the user has had <i>015.4% <i>114.1%" in text
    assert "2 more <i>102.6% <i>111.3% irl, for items that are new to the user trend100.0%" in text


def test_one_system_under_the_sampled_protocol(job, tmp_path):
    run = run_locally(job, {"out": tmp_path, "data.split": "last", "evaluation.protocol": "sampled"})
    text = page_of(run).text
    for words in ("No other system", "no forecast of the next days", "MRR", "No system in this run", "No LLM"):
        assert words in text
    assert not re.search(r"\b(rival|horizon|None|nan)\b", text)


def test_an_llm_that_is_used(job, server, tmp_path):
    used = {"out": tmp_path, "baselines": ["votegcl-no-edges"], "rerank.alpha": 0.5, "rerank.users": 20}
    run = run_locally(job, served(server), used)
    text, worth = page_of(run).section("Did the LLM help?").text, run.metrics["llm"]["worth"]
    assert f"{worth['finding']} {worth['gain']:+.4f} {worth['interval'][0]:+.4f} to" in text
    assert "The figures above are without that" in run.verdict
    for words in ("no added edges (test)", "Rerank at alpha 0.5, against none (test)", "Position bias"):
        assert words in text


def test_an_llm_that_fails_its_audition(job, server, tmp_path):
    run = run_locally(job, served(server), {"out": tmp_path, "llm.audition": True})
    text, (note,) = page_of(run).section("Did the LLM help?").text, llm_notes(run.metrics)
    assert "did not pass" in note
    assert note in text
    assert "The votes" not in text


def test_a_stored_run_is_rendered_without_matplotlib(shop):
    code = (
        "import json, sys; from recray.report.pages import render_run;"
        "render_run(json.load(open(sys.argv[1]))); assert not {'matplotlib', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, Path(shop.out) / "metrics.json"], check=True)


def test_the_study_page():
    trials = pd.DataFrame(
        {
            "trial": [0, 1, 2],
            "model.name": ["mf", "<b>$x$", "mf"],
            "status": ["finished", "finished", "failed"],
            "ndcg@10": [0.1, 0.2, np.nan],
            "aplt@10": [0.3, 1e-5, np.nan],
            "llm_requests": [0, 0, np.nan],
            "pareto": [False, True, False],
            "error": [None, None, MARKUP],
        }
    )
    winner = {"trial": 1, "valid": 0.2, "test": 0.19, "settings": {"model.name": "<b>$x$"}}
    words = {"winner": winner, "protocol": "full ranking", "synthetic": False}
    page = Page(render_study(trials, ["model.name"], {"model.name": 1.0}, **words))
    assert page.text.startswith("Trial 1 won with 0.2000 NDCG@10 on validation, and scores 0.1900 on test.")
    assert f"1 <b>$x$ finished 0.2 1e-05 0 True 0 mf finished 0.1 0.3 0 False 2 mf failed False {MARKUP}" in page.text
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(sources) == 3  # no trial cost more LLM requests than another
    assert all(source.startswith("data:image/svg+xml") for source in sources)
