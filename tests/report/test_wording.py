"""The verdict in each case, on figures that are made up to give that case."""

from datetime import datetime

import pytest

from recray.report import numbers
from recray.report.console import run_summary
from recray.report.wording import paragraphs, verdict

DESCRIPTIONS = {
    "irl": "a ranker",
    "lightgcn": "a graph model",
    "trending": "what sells now",
    "ease": "what goes together",
    "random": "items at random",
}
CUTS = ["2013-08-05T00:00:00", "2013-08-19T00:00:00", "2013-09-02T00:00:00"]
NO_LLM = {
    "edges": {"count": 0, "source": "none"},
    "edges_against": {},
    "votes": None,
    "rerank": [],
    "served_alpha": 0.0,
    "llm": {
        "engine": "none",
        "model": None,
        "absent": "llm.engine is none",
        "cost": {"replies": 0, "prompt_tokens": 0, "reply_tokens": 0, "seconds": 0},
        "auditions": {},
        "caps": {},
        "worth": None,
    },
}


def lead(gain):
    """Gaps of 0.02 or more are beyond chance."""
    finding = "can't tell" if abs(gain) < 0.02 else "better" if gain > 0 else "worse"
    return {"gain": gain, "finding": finding}


def made_up(test, valid=None, new=None, cuts=CUTS, **changes):
    """Each part is {system: (hit rate, NDCG)}, with the selected system first and its rival second."""
    parts = {"valid": valid or test, "test": test} | ({"test_new": new} if new else {})
    selected, results, headlines = next(iter(test)), {}, {}
    for part, systems in parts.items():
        for name, (hit_rate, ndcg) in systems.items():
            results.setdefault(name, {})[part] = {"hr@10": hit_rate, "ndcg@10": ndcg, "aplt@10": 0.1}
        rival = [*systems, None][1]
        own, other = results[selected][part], rival and results[rival][part]
        leads = rival and {metric: lead(own[metric] - other[metric]) for metric in ("hr@10", "ndcg@10")}
        headlines[part] = {"users": 900 if part == "test_new" else 1200, "rival": rival, "lead": leads}
    against = {name: lead(test[selected][1] - ndcg) for name, (_, ndcg) in test.items() if name != selected}
    return {
        "data": {"cuts": cuts, "repeats_kept": bool(new), "synthetic": False},
        "protocol": "full ranking",
        "sampled_negatives": None,
        "test_file": False,
        "systems": DESCRIPTIONS,
        "selected": selected,
        "results": results,
        "headlines": headlines,
        "selected_against": against,
        **NO_LLM,
        **changes,
    }


CLEAR_WIN = {"irl": (0.4, 0.15), "trending": (0.3, 0.1)}


def test_a_clear_win_by_time():
    metrics = made_up(CLEAR_WIN, valid={"irl": (0.45, 0.2), "trending": (0.4, 0.18)})
    *own, about_the_llm = paragraphs(metrics)
    assert own == [
        "Ship irl: a ranker.",
        "In a test covering 19 Aug to 1 Sep 2013, 40.0% of 1,200 returning users took something from the top 10 "
        "that irl had picked for them. The best simple rule, trending (what sells now), reached 30.0%, so irl is "
        "ahead, beyond chance (too wide a gap to come from which users happened to be tested).",
        "On NDCG@10, a score from 0 to 1 that also rewards more hits and higher places, irl has 0.1500 against "
        "0.1000 for trending: ahead, beyond chance.",
        "For the next 14 days, 40.0% is an estimate and no promise, since results move from one period to the next: "
        "for 5 Aug to 18 Aug 2013 the same figure was 45.0%, against 40.0% for trending.",
    ]
    assert "LLM" in about_the_llm
    assert verdict(metrics).splitlines() == paragraphs(metrics)


def test_a_figure_that_swings_is_not_offered_as_an_estimate():
    text = verdict(made_up(CLEAR_WIN, valid={"irl": (0.2, 0.08), "trending": (0.15, 0.05)}))
    assert "For the next 14 days, don't count on 40.0%, since results here move a lot" in text
    assert "the same figure was 20.0%" in text


def test_a_gap_within_chance_is_no_win():
    text = verdict(made_up({"irl": (0.31, 0.11), "trending": (0.3, 0.1)}))
    assert "so irl is ahead, within chance (too narrow a gap to trust with this many users)" in text
    assert "the test does not show that irl is worth more than trending" in text
    assert "beyond chance" not in text


def test_better_lists_count_even_if_as_many_users_have_a_hit():
    text = verdict(made_up({"irl": (0.89, 0.45), "trending": (0.9, 0.4)}))
    assert "so irl is behind, within chance" in text
    assert "0.4500 against 0.4000 for trending: ahead, beyond chance (" in text
    assert "does not show" not in text


def test_a_lower_hit_rate_is_not_hidden_behind_a_higher_ndcg():
    text = verdict(made_up({"irl": (0.8, 0.45), "trending": (0.9, 0.4)}))
    assert "so irl is behind, beyond chance" in text
    assert "does not show that irl is worth more" in text


def test_any_system_that_wins_the_test_is_named():
    text = verdict(made_up(CLEAR_WIN | {"lightgcn": (0.45, 0.18), "ease": (0.5, 0.25)}))
    assert "The choice is not safe" in text
    assert "in the test ease (what goes together) beat it with 0.2500" in text


def test_with_repeats_both_figures_are_given_each_with_its_own_rival():
    found = paragraphs(made_up(CLEAR_WIN, new={"irl": (0.2, 0.06), "ease": (0.19, 0.05)}))
    assert "40.0% of 1,200 returning users" in found[1]
    assert "(--filter-seen), the share is 20.0% of the 900 users who took something new" in found[2]
    assert "the best simple rule, ease (what goes together), reached 19.0%, so irl is ahead, within" in found[2]
    assert "With only new items it has 0.0600 against 0.0500 for ease: ahead, within chance." in found[3]


def test_a_simple_rule_may_be_the_thing_to_ship():
    text = verdict(made_up({"trending": (0.3, 0.1), "irl": (0.3, 0.1)}))
    assert text.startswith("Ship trending: what sells now.")
    assert "The best trained model, irl (a ranker), reached 30.0%, so trending is level." in text
    assert "does not show" not in text


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ({"irl": (0.4, 0.15)}, "No other system was run"),
        ({"irl": (0.4, 0.15), "lightgcn": (0.3, 0.1)}, "No simple rule was run to compare it with. The next best"),
    ],
)
def test_no_comparison_is_claimed_that_was_not_made(test, words):
    text = verdict(made_up(test))
    assert words in text
    assert "best simple rule" not in text


@pytest.mark.parametrize("test", [{"random": (0.1, 0.03), "irl": (0.05, 0.02)}, {"irl": (0, 0), "ease": (0, 0)}])
def test_what_predicts_nothing_is_not_shipped(test):
    assert verdict(made_up(test)).startswith("Ship nothing yet")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cuts": None}, "This is no forecast of the next days"),
        ({"sampled_negatives": 99}, "picked from just 100 items, one of them right, so these figures are no forecast"),
        ({"test_file": True}, "In the test file, 40.0% of 1,200 users"),
    ],
)
def test_only_a_whole_period_gives_a_forecast(changes, words):
    text = verdict(made_up(CLEAR_WIN, **changes))
    assert words in text
    assert "For the next" not in text
    assert ("1 Sep 2013" in text) == ("sampled_negatives" in changes)


def test_given_edges_are_judged_against_the_strongest_control():
    edges = {"count": 1500, "source": "file"}
    text = verdict(made_up(CLEAR_WIN, edges=edges, edges_against={"ease": lead(0.05), "lightgcn": lead(-0.03)}))
    assert "1,500 user-item pairs" in text
    assert "the model is behind, beyond chance, against lightgcn (a graph model)." in text
    assert "No control was run to judge the 1,500" in verdict(made_up(CLEAR_WIN, edges=edges))


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        ("2017-12-01", "2017-12-29", "1 Dec to 28 Dec 2017"),
        ("2017-12-20", "2018-01-03", "20 Dec 2017 to 2 Jan 2018"),
        ("2017-12-04", "2018-01-01", "4 Dec to 31 Dec 2017"),
        ("2017-12-01", "2017-12-02", "1 Dec 2017"),
        ("2017-12-01T18:30", "2017-12-02T00:30", "1 Dec 2017 18:30 to 2 Dec 2017 00:30 UTC"),
    ],
)
def test_dates_name_the_last_day_that_is_inside(start, end, words):
    assert numbers.dates(datetime.fromisoformat(start), datetime.fromisoformat(end)) == words


def test_small_numbers_are_spelt_truly():
    assert [numbers.share(fraction) for fraction in (0, 0.0002, 0.1234)] == ["0.0%", "under 0.1%", "12.3%"]
    assert [numbers.counted(number, "user") for number in (1, 2000)] == ["1 user", "2,000 users"]
    assert [numbers.duration(seconds) for seconds in (119, 180, 9000)] == ["119 s", "3 min", "2.5 h"]


def test_the_console_lists_the_best_first_and_then_the_verdict():
    metrics = made_up(CLEAR_WIN, new={"irl": (0.2, 0.06), "trending": (0.19, 0.05)})
    text = run_summary(metrics, width=80)
    assert text.splitlines()[:3] == [
        "          valid NDCG@10  test NDCG@10  hit rate  only new NDCG@10  hit rate  long tail",
        "irl              0.1500        0.1500     40.0%            0.0600     20.0%      10.0%",
        "trending         0.1000        0.1000     30.0%            0.0500     19.0%      10.0%",
    ]
    assert max(map(len, text.splitlines()[3:])) <= 80
    assert " ".join(text.split()).endswith(" ".join(verdict(metrics).split()))
