"""Puts recommenders together from their parts."""

from recray.data.interactions import Interactions
from recray.models.popularity import Popularity
from recray.models.scorer import Scorer
from recray.ranking.horizon.ranker import HorizonRanking
from recray.ranking.recommender import FeatureSum, Ranking, Recommender
from recray.ranking.retrievers import Retriever, next_event_retrievers
from recray.ranking.signals import Signals


def lone_model(name: str, model: Scorer, events: Interactions, repeats: bool) -> Recommender:
    """A recommender whose order is one model's own.

    Args:
        name: The model's.
        model: Fitted on `events`.
        events: Their most popular items go to users with no history.
        repeats: Whether a user's own items may be recommended.
    """
    return Recommender([Retriever(name, model)], events.popularity > 0, Popularity(events.popularity), repeats)


def next_event_ranker(ranking: Ranking, members: dict[str, Scorer], repeats: bool) -> Recommender:
    """A recommender that orders a shortlist for the user's next event.

    Args:
        ranking: The signals, features and ranker.
        members: Trained models, by name, which add candidates and features.
        repeats: Whether a user's own items may be recommended.
    """
    popularity = ranking.signals.popularity
    retrievers = next_event_retrievers(ranking.signals, members, repeats)
    return Recommender(retrievers, popularity > 0, Popularity(popularity), repeats, ranking)


def horizon_ranker(ranking: HorizonRanking, members: dict[str, Scorer], repeats: bool) -> Recommender:
    """A recommender for the next horizon. The arguments are as for `next_event_ranker`."""
    retrievers = [Retriever(name, model, trained=True) for name, model in members.items()]
    return Recommender(retrievers, ranking.signals.popularity > 0, ranking.signals.trending, repeats, ranking)


def graph_retrieval(signals: Signals, repeats: bool) -> Recommender:
    """GraphRAG-IRL's retrieval, which learns nothing: text similarity, community support and concept links."""
    return next_event_ranker(Ranking(signals, ["graph-retrieval"], FeatureSum()), {}, repeats)
