"""The audition passes an LLM that adds to the order we have, and practically no other."""

import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recray.llm.engine import Runner
from recray.llm.messages import LETTERS, Reply
from recray.voting import evidence
from recray.voting.audition import LOOK, MAX_REQUESTS, Audition
from recray.voting.poll import Poll
from recray.voting.questions import ListQuestion, Question

PLACES = 10
CHANCES = 1 / np.arange(1, PLACES + 1) / (1 / np.arange(1, PLACES + 1)).sum()  # of a retriever that knows something


def targets(rng, users):
    return np.eye(PLACES, dtype=bool)[rng.choice(PLACES, users, p=CHANCES)]


@given(st.integers(0, 9999), st.integers(2, PLACES))
def test_whatever_the_ballot_a_factors_mean_over_the_places_is_one(seed, count):
    """This is what makes it safe to look at the evidence again and again."""
    strengths = np.random.default_rng(seed).integers(0, 5, count).astype(float)
    factors = [
        np.exp(evidence.log_factors(strengths, wanted, CHANCES)) for wanted in np.eye(PLACES, dtype=bool)[:count]
    ]
    assert np.average(factors, 0, CHANCES[:count]) == pytest.approx(1)


def outcome(rng, voter, users=MAX_REQUESTS):
    """The first finding, with a look after every user."""
    wanted, totals = targets(rng, users), 0
    chances = evidence.place_chances(wanted)
    for row in wanted:
        totals += evidence.log_factors(voter(row), row, chances)
        if (found := evidence.finding(totals)) != "can't tell":
            break
    return found


def test_random_ballots_and_copies_of_the_order_do_not_pass_and_a_fair_voter_does():
    rng = np.random.default_rng(0)
    assert [outcome(rng, lambda wanted: rng.random(PLACES)) for _ in range(100)].count("adds") <= 1
    assert [outcome(rng, lambda wanted: -np.arange(PLACES)) for _ in range(30)].count("adds") == 0
    # Right about a third of the time, and so less often than the retriever.
    assert [outcome(rng, lambda wanted: rng.normal(wanted * 1.0)) for _ in range(30)].count("adds") >= 28


class Voter:
    """`skills` has for each form how far the wanted candidate stands out from the noise; None for no ballot."""

    concurrency = 1

    def __init__(self, **skills):
        self.skills, self.rng = skills, np.random.default_rng(0)

    async def ask(self, name, requests, deliver):
        for request in requests:
            lines, skill = request.options or request.prompt.splitlines()[1:], self.skills[request.form]
            scores = [self.rng.normal(-5 + (skill or 0) * ("wanted" in line)) for line in lines]
            await deliver(request, Reply("", None if skill is None else dict(zip(LETTERS, scores, strict=False))))


def auditioned(limit=MAX_REQUESTS, **skills):
    wanted = targets(np.random.default_rng(0), MAX_REQUESTS)
    lines = [["wanted" if flag else f"other {at}" for at, flag in enumerate(row)] for row in wanted]
    questions = {
        "likelihood": [ListQuestion(f"u{at}", f"u{at}\n", [], row) for at, row in enumerate(lines)],
        "token": [Question(f"u{at}", f"u{at}\n", row, "") for at, row in enumerate(lines)],
    }
    audition = Audition("votes", {form: [Poll(q, form, 0) for q in questions[form]] for form in skills}, wanted, limit)
    asyncio.run(Runner(Voter(**skills)).run([audition], answers := {}))
    report = audition.report(answers)
    assert report["requests"] == len(answers) <= limit
    return report


@pytest.mark.parametrize(("good", "bad"), [("likelihood", "token"), ("token", "likelihood")])
def test_the_form_that_knows_the_answer_wins_at_the_first_look(good, bad):
    report = auditioned(**{good: 9, bad: 0})
    assert (report["passed"], report["ballot"], report["requests"]) == (True, good, 2 * LOOK)
    assert report["forms"][good]["hit_rate"] == 1


def test_a_random_voter_is_turned_down_before_the_limit():
    report = auditioned(token=0)
    assert (report["passed"], report["forms"]["token"]["finding"]) == (False, "adds nothing")
    assert report["requests"] < MAX_REQUESTS


def test_the_forms_share_the_limit():
    assert auditioned(limit=41, token=0.3, likelihood=0.3)["requests"] in (40, 41)


def test_a_form_that_gives_no_ballots_drops_out_and_the_other_goes_on():
    report = auditioned(token=None, likelihood=1.2)
    assert (report["forms"]["token"]["finding"], report["forms"]["token"]["users"]) == ("unusable", LOOK)
    assert report["ballot"] == "likelihood"
