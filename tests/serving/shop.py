"""An invented shop, and small models of it. Each user keeps to one department, where they buy pairs of items."""

import numpy as np
import pandas as pd

DEPARTMENTS = ["Kitchen", "Garden", "Toys", "Books"]
NOUNS = {"Kitchen": "Kettle", "Garden": "Doormat", "Toys": "Puzzle", "Books": "Novel"}
N_USERS, N_ITEMS, START, CUT = 120, 96, pd.Timestamp("2024-01-01"), pd.Timestamp("2024-04-22")
ODD_USERS = {0: "007", 1: "Zoë", 2: "=cmd()"}


def user_id(number):
    return ODD_USERS.get(number, f"u{number}")


def partner(item):
    """The item that is bought with it."""
    return f"i{int(item[1:]) ^ 4}"


def catalogue():
    numbers = np.arange(N_ITEMS)
    departments = [DEPARTMENTS[number % 4] for number in numbers]
    adjectives = ["Red", "Plain", "Large", "Round", "Soft", "Tall"]
    rows = pd.DataFrame(
        {
            "item": [f"i{number}" for number in numbers],
            "title": [f"{adjectives[n // 4 % 6]} {NOUNS[name]} {n}<script>" for n, name in enumerate(departments)],
            "categories": departments,
            "brand": [f"Maker {'ABC'[number % 3]}" for number in numbers],
            "price": 1.0 + numbers % 20,
        }
    )
    unsold = {"item": "unsold", "title": "Red Doormat", "categories": "Garden", "brand": "Maker A", "price": 2.0}
    return pd.concat([rows, pd.DataFrame([unsold])], ignore_index=True)


def log(repeats):
    """Twenty weeks of orders. Without `repeats` nobody buys an item twice, and a few items are rated low."""
    rng, rows = np.random.default_rng(0), []
    for user in range(N_USERS):
        pairs = rng.permutation(N_ITEMS // 8)
        weeks = np.sort(rng.choice(20, 14 if repeats else 8, replace=False))
        for visit, week in enumerate(weeks):
            first = user % 4 + 8 * pairs[rng.integers(3) if repeats else visit]
            time = START + pd.Timedelta(weeks=week, hours=int(rng.integers(160)))
            for step, item in enumerate((first, first + 4)):
                rating = 1 if not repeats and (visit, step) == (1, 0) else 5
                rows.append((user_id(user), f"i{item}", time + pd.Timedelta(seconds=step), rating, f"{user}-{visit}"))
    return pd.DataFrame(rows, columns=["user", "item", "time", "rating", "order_id"])


ITEMS, ONCE, AGAIN = catalogue(), log(repeats=False), log(repeats=True)
DEPARTMENT = ITEMS.set_index("item")["categories"]
GRAPH = {"name": "lightgcn", "dim": 16, "epochs": 20, "eval_every": 20, "learning_rate": 0.05}
COMMON = {"llm.engine": "none", "rerank.alpha": 0, "baselines": [], "model": GRAPH, "data.items": ITEMS}


def before(events):
    return events[events["time"] < CUT]


def after(events):
    return events[events["time"] >= CUT]


LAST = {"data.interactions": before(ONCE), "data.split": "last", "data.min_rating": 3}
JOBS = {
    "graph": LAST | {"ranker.name": "none"},
    "ranker": LAST | {"ranker.name": "irl", "ranker.members": [], "model.epochs": 1, "model.learning_rate": 0.001},
    "baseline": LAST | {"ranker.name": "none", "baselines": ["ease"], "model.epochs": 1, "model.learning_rate": 0.001},
    "repeats": {
        "data.interactions": before(AGAIN),
        "data.split": "time",
        "data.horizon": "14d",
        "ranker.name": "irl",
        "ranker.members": [],
        "model.epochs": 1,
        "model.learning_rate": 0.001,
    },
}


def lists(frame, of="user", column="item"):
    return frame.groupby(of, sort=False)[column].agg(list).to_dict()
