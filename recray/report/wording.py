"""Figures as sentences, for the console and the report alike."""

from typing import Any

RULES = {
    "without_user_or_item": "Rows with no user or item, dropped",
    "below_min_rating": "Rows below the rating threshold, dropped",
    "repeats": "Repeats of a pair",
    "outside_core": "Events outside the k-core, dropped",
    "tied_times": "Events tied in time with the one before, ordered by a seeded hash",
    "users_too_short_to_split": "Users too short to split, kept for training",
    "items_missing_from_catalogue": "Items missing from the catalogue, kept without text",
    "items_only_in_catalogue": "Items only in the catalogue",
    "tags": "Tags",
}
CONTROL_NAMES = {
    "votegcl-no-edges": "no added edges",
    "votegcl-retriever-edges": "the retriever's first choices",
    "votegcl-random-edges": "random edges",
}


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def data_lines(data: dict[str, Any]) -> list[str]:
    kind = "Synthetic data" if data["synthetic"] else "Data"
    columns = ", ".join(
        f"{role} = {data['columns'][role]}" for role in ("user", "item", "rating", "time") if role in data["columns"]
    )
    lines = [
        f"{kind}: {data['users']:,} users, {data['items']:,} items, {data['interactions']:,} interactions.",
        f"  Columns: {columns}",
        f"  Split ({data['split']}): {data['train']:,} training, {data['valid']:,} validation, {data['test']:,} test",
        *(f"  {label}: {data[key]:,}" for key, label in RULES.items()),
    ]
    return lines + ["  The log has no time column, so file order is taken as time order."] * (data["order"] != "time")


def gain(effect: dict[str, Any]) -> str:
    low, high = effect["interval"]
    return f"{effect['gain']:+.4f}, 95% interval {low:+.4f} to {high:+.4f}"


def _winner(metrics: dict[str, Any]) -> str:
    name, results = metrics["selected"], metrics["results"]
    text = f"{name} won on validation, and scores {results[name]['test']['ndcg@10']:.4f} NDCG@10 on test"
    if not (others := metrics["selected_against"]):
        return text
    rival = max(others, key=lambda other: results[other]["valid"]["ndcg@10"])
    gap, chance = others[rival]["gain"], "within" if others[rival]["finding"] == "can't tell" else "beyond"
    return f"{text}, {abs(gap):.4f} {'above' if gap >= 0 else 'below'} the runner-up {rival} ({chance} chance)"


def _edges(metrics: dict[str, Any]) -> str | None:
    if not metrics["edges"]["count"]:
        return None
    subject = "the LLM's edges" if metrics["edges"]["source"] == "votes" else "the given edges"
    findings = {CONTROL_NAMES[name]: effect["finding"] for name, effect in metrics["edges_against"].items()}
    if not findings:
        return f"no control was run to judge {subject}"
    if worse := [name for name, finding in findings.items() if finding == "worse"]:
        return f"{subject} did worse than {worse[0]}"
    if unsure := [name for name, finding in findings.items() if finding != "better"]:
        return f"we can't tell at this size whether {subject} beat {' or '.join(unsure)}"
    return f"{subject} helped the graph model beyond chance"


def _rerank(metrics: dict[str, Any]) -> str | None:
    if not metrics["rerank"]:
        return None
    first = metrics["rerank"][0]
    if not metrics["served_alpha"] or "test" not in first:
        return "the rerank " + ("is untested" if metrics["served_alpha"] else "earned no weight on validation")
    effect = first["test"]["effect"]
    outcome = {"better": "helped beyond chance", "worse": "did harm"}.get(effect["finding"], "made no clear difference")
    return f"the rerank at alpha {first['alpha']:g} {outcome} ({effect['gain']:+.4f})"


def verdict(metrics: dict[str, Any]) -> str:
    cost = metrics["llm"]["cost"]
    tokens = cost["prompt_tokens"] + cost["reply_tokens"]
    spent = f"the LLM cost {cost['replies']:,} requests, {tokens:,} tokens and {duration(cost['seconds'])}"
    parts = _winner(metrics), _edges(metrics), _rerank(metrics), spent if cost["replies"] else "no LLM was used"
    return "; ".join(filter(None, parts)) + "."
