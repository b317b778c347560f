"""A run's verdict: the few plain sentences that open the report, and that the console prints."""

from __future__ import annotations

from typing import Any

from recray.data.durations import spell_duration
from recray.models.baselines import BASELINES
from recray.report.headlines import Calendar, Headline, Metrics, Rival, calendar, headline
from recray.report.numbers import counted, share
from recray.report.verdict import llm_verdict

CHANCE_RULE = "random"
LARGE_MOVE = 0.25  # of the hit rate on test: from validation to test
CHANCE_EXPLAINED = {
    "beyond chance": "too wide a gap to come from which users happened to be tested",
    "within chance": "too narrow a gap to trust with this many users",
}


def chance(lead: dict[str, Any]) -> str:
    """Whether a `lead` that `recray.evaluation.significance.paired` measured is beyond chance or within it."""
    return "within chance" if lead["finding"] == "can't tell" else "beyond chance"


class _Narrator:
    """Writes the sentences about one run's `metrics`. A system or a term is explained the first time only."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.selected: str = metrics["selected"]
        self.calendar: Calendar | None = calendar(metrics)
        self._explained = {self.selected}  # by the advice, which comes first

    def _introduce(self, term: str, meaning: str) -> str:
        is_new = term not in self._explained
        self._explained.add(term)
        return f"{term} ({meaning})" if is_new else term

    def _system(self, name: str) -> str:
        return self._introduce(name, self.metrics["systems"][name])

    def _gap(self, lead: dict[str, Any]) -> str:
        """Such as `ahead, beyond chance`."""
        if not lead["gain"]:
            return "level"
        term = chance(lead)
        return ("ahead, " if lead["gain"] > 0 else "behind, ") + self._introduce(term, CHANCE_EXPLAINED[term])

    def _role(self, rival: Rival) -> str:
        if self.selected in BASELINES:
            return "next best simple rule" if rival.is_rule else "best trained model"
        return "best simple rule" if rival.is_rule else "next best system"

    def advice(self, validation: Headline) -> str:
        """What to ship, given how it did on `validation`."""
        if self.selected == CHANCE_RULE:
            return "Ship nothing yet: no system did better than items at random."
        if not validation.hit_rate:
            self._explained.clear()
            return "Ship nothing yet: when the systems were compared, none foresaw anything that a user took."
        return f"Ship {self.selected}: {self.metrics['systems'][self.selected]}."

    def _beside(self, rival: Rival) -> str:
        return (
            f"{self._role(rival)}, {self._system(rival.name)}, reached {share(rival.hit_rate)}, "
            f"so {self.selected} is {self._gap(rival.hit_rate_lead)}."
        )

    def hit_rate(self, test: Headline) -> list[str]:
        """How many of the `test` users took something from their list, and how the rival did."""
        when, users = "In a test on events that were kept hidden", counted(test.users, "user")
        if self.metrics["test_file"]:
            when = "In the test file"
        elif self.calendar:
            when, users = f"In a test covering {self.calendar.test}", counted(test.users, "returning user")
        sentences = [
            f"{when}, {share(test.hit_rate)} of {users} took something from the top 10 "
            f"that {self._system(self.selected)} had picked for them."
        ]
        if not test.rival:
            return [*sentences, "No other system was run to compare it with."]
        if self.selected in BASELINES:
            sentences.append("It is itself the simple rule that did best before the test.")
        elif not test.rival.is_rule:
            sentences.append("No simple rule was run to compare it with.")
        return [*sentences, f"The {self._beside(test.rival)}"]

    def only_new(self, new: Headline | None) -> list[str]:
        """Where repeats count, the hit rate on `new` items alone."""
        if not self.metrics["data"]["repeats_kept"]:
            return []
        sentences = ["That counts anything, including items that the user had before."]
        if new:
            sentences.append(
                f"With only new items in the lists (--filter-seen), the share is {share(new.hit_rate)} "
                f"of the {counted(new.users, 'user')} who took something new."
            )
        if new and new.rival:
            sentences.append(f"There the {self._beside(new.rival)}")
        return sentences

    def _ndcg(self, found: Headline) -> str:
        if not (rival := found.rival):
            return f"{found.ndcg:.4f}"
        return f"{found.ndcg:.4f} against {rival.ndcg:.4f} for {rival.name}: {self._gap(rival.ndcg_lead)}"

    def ndcg(self, test: Headline, new: Headline | None) -> list[str]:
        """The score that systems are chosen by, on the whole `test` and on its `new` items."""
        sentences = [
            "On NDCG@10, a score from 0 to 1 that also rewards more hits and higher places, "
            f"{self.selected} has {self._ndcg(test)}."
        ]
        if new:
            sentences.append(f"With only new items it has {self._ndcg(new)}.")
        return sentences

    def doubts(self, test: Headline) -> list[str]:
        """A warning, if the `test` did not bear out the choice."""
        leads = self.metrics["selected_against"]
        if ahead := [name for name, lead in leads.items() if lead["finding"] == "worse"]:
            best = min(ahead, key=lambda name: leads[name]["gain"])
            return [
                f"The choice is not safe: {self.selected} did best on earlier events, but in the test "
                f"{self._system(best)} beat it with {self.metrics['results'][best]['test']['ndcg@10']:.4f}. "
                "Try both on real users."
            ]
        rival = test.rival
        if not rival or not rival.is_rule or self.selected in BASELINES:
            return []
        findings = {rival.hit_rate_lead["finding"], rival.ndcg_lead["finding"]}
        if "better" in findings and "worse" not in findings:
            return []
        return [f"So the test does not show that {self.selected} is worth more than {rival.name}."]

    def outlook(self, validation: Headline, test: Headline) -> list[str]:
        """How far the `test` figure can be taken as a forecast, given how it has moved since the `validation`."""
        warnings = []
        if negatives := self.metrics["sampled_negatives"]:
            warnings.append(
                f"Each top 10 was picked from just {negatives + 1:,} items, one of them right, "
                "so these figures are no forecast: lists from the whole catalogue will do far worse."
            )
        if not self.calendar:
            warnings.append(
                "This is no forecast of the next days: that takes a split by time (data.split=time), "
                "which usually gives lower figures."
            )
        if warnings or not self.calendar:
            return warnings

        before = f"for {self.calendar.validation} the same figure was {share(validation.hit_rate)}"
        if validation.rival:
            before += f", against {share(validation.rival.hit_rate)} for {validation.rival.name}"
        if not self.calendar.test:
            return [f"Results move from one period to the next: {before}."]
        length = spell_duration(round(self.calendar.test_seconds * 1e9)).removeprefix("1 ")
        if abs(validation.hit_rate - test.hit_rate) > LARGE_MOVE * test.hit_rate:
            outlook = f"don't count on {share(test.hit_rate)}, since results here move a lot"
        else:
            outlook = f"{share(test.hit_rate)} is an estimate and no promise, since results move"
        return [f"For the next {length}, {outlook} from one period to the next: {before}."]

    def rerank(self) -> list[str]:
        """A note, if the saved model's lists are not quite those that were described."""
        if not self.metrics["served_alpha"]:
            return []
        return [
            "The saved model also has a language model (LLM) reorder its lists. The figures above are without that."
        ]

    def given_edges(self) -> list[str]:
        """What the edges of a file did for the model that trained on them, beside the strongest control."""
        edges, controls = self.metrics["edges"], self.metrics["edges_against"]
        if edges["source"] != "file" or not edges["count"]:
            return []
        subject = f"the {counted(edges['count'], 'user-item pair')} that augment.edges added to the training"
        if not controls:
            return [f"No control was run to judge {subject}."]
        strongest = min(controls, key=lambda name: controls[name]["gain"])
        return [f"With {subject}, the model is {self._gap(controls[strongest])}, against {self._system(strongest)}."]


def paragraphs(metrics: Metrics) -> list[str]:
    """The verdict on a run's `metrics`: what to ship, then its accuracy, the outlook, and what the LLM was worth."""
    validation, test, new = (headline(metrics, part) for part in ("valid", "test", "test_new"))
    assert validation is not None and test is not None  # a run with nobody to evaluate is refused
    narrator = _Narrator(metrics)
    groups = [
        [narrator.advice(validation)],
        narrator.hit_rate(test),
        narrator.only_new(new),
        [*narrator.ndcg(test, new), *narrator.doubts(test)],
        narrator.outlook(validation, test),
        [*narrator.given_edges(), *narrator.rerank(), llm_verdict(metrics)],
    ]
    return [" ".join(sentences) for sentences in groups if sentences]


def verdict(metrics: Metrics) -> str:
    """The `paragraphs` on a run's `metrics`, one to a line."""
    return "\n".join(paragraphs(metrics))
