"""The LLM's part of the verdict, in sentences, for the console and the report alike."""

from typing import Any

from recray.report.numbers import counted, duration, gain, share

STAGES = {"votes": "choosing extra items to train on", "rerank": "reordering the top of each list"}
ORDERS = {"votes": "the retriever", "rerank": "the model"}


def audition_line(stage: str, report: dict[str, Any]) -> str:
    """What the audition for a `stage` measured and saved, from its `report`."""
    forms = report["forms"]
    if not forms:
        measured = "it could not be tried on any validation user whose shortlist holds their next item"
    else:
        name = report["ballot"] or max(forms, key=lambda form: forms[form]["log_evidence"])
        best = forms[name]
        measured = (
            f"on {counted(best['users'], 'validation user')}, its {name} ballot picked the next item "
            f"{share(best['hit_rate'])} of the time (chance {share(best['hit_rate_by_chance'])}, "
            f"{ORDERS[stage]} {share(best['hit_rate_without'])})"
        )
    if report["passed"]:
        return f"The LLM passed its audition for the {stage}: {measured}, and added to {ORDERS[stage]}'s order."
    decided = forms and all(form["finding"] != "can't tell" for form in forms.values())
    outcome = f"It added nothing to {ORDERS[stage]}'s order" if decided else "That does not show that it adds anything"
    return (
        f"The LLM did not pass its audition for the {stage}: {measured}. {outcome}, so the stage was skipped, which "
        f"saved about {counted(report['saved_requests'], 'request')} and {duration(report['saved_seconds'])}. "
        "llm.audition=false asks regardless."
    )


def llm_notes(metrics: dict[str, Any]) -> list[str]:
    """From a run's `metrics`: what each audition found, and each cap that was reached."""
    llm = metrics["llm"]
    auditions = [audition_line(stage, report) for stage, report in llm.get("auditions", {}).items()]
    return auditions + [
        f"The LLM's work on the {stage} was cut short by {cap}." for stage, cap in llm.get("caps", {}).items()
    ]


def _effect(metrics: dict[str, Any]) -> str:
    worth, auditions = metrics["llm"]["worth"], metrics["llm"]["auditions"]
    if worth["users"]:
        over = f"over {counted(worth['users'], 'user')} and {counted(worth['seeds'], 'training seed')}"
        return f"With it, what is served gains {gain(worth)} on an NDCG@10 of {worth['without']:.4f}, {over}."
    if metrics["served_alpha"]:
        return "It reorders the lists that are served, but the budget left nothing to test that."
    if failed := [STAGES[stage] for stage, report in auditions.items() if not report["passed"]]:
        return f"A trial showed no gain from its {' or '.join(failed)}, and what is served does not use it."
    return "What won on validation does not use it."


def _finding(worth: dict[str, Any]) -> str:
    if not worth["users_needed"]:
        return f"Verdict on the LLM: {worth['finding']}."
    seeds = f" and {worth['seeds_needed']:,} training seeds" if worth["seeds_needed"] else ""
    return f"Verdict on the LLM: {worth['finding']}; about {worth['users_needed']:,} test users{seeds} would."


def llm_verdict(metrics: dict[str, Any]) -> str:
    """From a run's `metrics`: what the LLM cost, what it did for the served system, and what to do about it."""
    llm = metrics["llm"]
    if not llm.get("worth"):
        return "No LLM was used."
    cost = llm["cost"]
    tokens = cost["prompt_tokens"] + cost["reply_tokens"]
    spent = f"The LLM cost {counted(cost['replies'], 'request')}, {tokens:,} tokens and {duration(cost['seconds'])}"
    capped = "".join(f", cut short by {cap}" for cap in dict.fromkeys(llm["caps"].values()))
    return f"{spent}{capped}. {_effect(metrics)} {_finding(llm['worth'])}"
