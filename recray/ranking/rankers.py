"""The rankers that `ranker.name` can name: which features each reads, and how it learns."""

from dataclasses import dataclass

PAPER = ("user-categories", "activity", "item-categories", "popularity", "category-match")
PAPER_WITH_GRAPH = (*PAPER, "knowledge-graph")
JOINED = (
    "knowledge-graph",
    "neighbour-similarity",
    "vector-similarity",
    "model-scores",
    "recent-category-match",
    "trends",
    "traits",
    "activity",
    "session",
    "focus",
)


@dataclass(frozen=True)
class RankerKind:
    """One named ranker.

    Args:
        features: Names from `recray.ranking.features.FEATURES`.
        description: What it is, for a report's reader.
        linear: Whether the reward is one linear map, and no network.
        listwise: Whether it learns by the softmax over a list, and not from each candidate alone.
        joined: Whether it is recray's own: an ensemble that also reads the trained models and users' repeats,
            and takes `ranker.tail_bonus`.
    """

    features: tuple[str, ...]
    description: str
    linear: bool = False
    listwise: bool = True
    joined: bool = False

    def feature_names(self, repeats: bool) -> list[str]:
        """Its features, on a log where `repeats` says whether users' own items are recommended."""
        return [*self.features, "repeats"] if self.joined and repeats else [*self.features]


RANKERS = {
    "irl": RankerKind(JOINED, "recray's ranker, which weighs all the other signals together", joined=True),
    "irl-mlp-graph": RankerKind(PAPER_WITH_GRAPH, "GraphRAG-IRL's reward network, with its graph features"),
    "irl-mlp": RankerKind(PAPER, "GraphRAG-IRL's reward network, without its graph features"),
    "irl-linear": RankerKind(PAPER, "GraphRAG-IRL's linear reward", linear=True),
    "logreg-graph": RankerKind(PAPER_WITH_GRAPH, "logistic regression with graph features", True, listwise=False),
    "logreg": RankerKind(PAPER, "logistic regression", linear=True, listwise=False),
}
