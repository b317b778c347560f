"""A synthetic book shop with real structure: tastes that drift, series read in order, and a popular head."""

import numpy as np
import pandas as pd

from recray.base.seeds import rng_for
from recray.data.interactions import offsets

GENRES = {
    "Mystery": "Detective Alibi Murder Clue Inspector Witness",
    "Science fiction": "Starship Robot Orbit Galaxy Android Colony",
    "Fantasy": "Dragon Wizard Sword Kingdom Spell Goblin",
    "Romance": "Wedding Kiss Sweetheart Promise Valentine Courtship",
    "Cooking": "Kitchen Bakery Soup Recipe Pastry Feast",
    "History": "Empire Revolution Dynasty Crusade Pharaoh Republic",
    "Horror": "Ghost Vampire Crypt Nightmare Curse Haunting",
    "Nature": "Forest Ocean Glacier Meadow Falcon Reef",
}
MOODS = ("Silent", "Last", "Golden", "Hidden", "Broken", "Northern", "Crimson", "Little", "Distant", "Forgotten")
SERIES, SHELF = 4, 24  # books in a series; books on a shelf, which is one theme within a genre


def generate(n_users: int = 240, n_items: int = 384, mean_length: int = 14, seed: int = 0) -> dict[str, pd.DataFrame]:
    """Interactions, items and tags. Events may repeat a pair, as real ones do."""
    rng, n_shelves = rng_for(seed, "sample"), max(n_items // SHELF, 2)
    books = np.arange(n_shelves * SHELF)
    genres = np.array(list(GENRES))[books // SHELF % len(GENRES)]
    nouns = np.array([GENRES[genre].split()[book // SERIES % 6] for book, genre in zip(books, genres, strict=True)])
    moods = np.array(MOODS)[(books // SHELF // len(GENRES) + books // SERIES % 6) % len(MOODS)]
    item_ids = np.array([f"b{number}" for number in rng.permutation(len(books))], object)
    titles = [
        f"The {mood} {noun}, Book {book % SERIES + 1}" for mood, noun, book in zip(moods, nouns, books, strict=True)
    ]

    lengths = 4 + rng.geometric(1 / max(mean_length - 4, 1), n_users)
    starts, users = offsets(lengths), np.repeat(np.arange(n_users), lengths)
    step = np.arange(len(users)) - starts[users]
    shelves = (n_shelves * rng.random((n_users, 3)) ** 1.5).astype(int)
    phase = np.clip(3 * step / lengths[users] + rng.normal(0, 0.5, len(users)), 0, 2).astype(int)
    taken = shelves[users, phase] * SHELF + (SHELF * rng.random(len(users)) ** 1.5).astype(int)
    taken = np.where(rng.random(len(users)) < 0.15, (len(books) * rng.random(len(users)) ** 3).astype(int), taken)
    goes_on = (rng.random(len(users)) < 0.35) & (step > 0)
    run = np.arange(len(users)) - np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(users))))
    taken = (taken[np.arange(len(users)) - run] + run) % len(books)
    waits = np.cumsum(rng.integers(600, 10 * 86400, len(users)))
    times = 1_600_000_000 + rng.integers(0, 365 * 86400, n_users)[users] + waits - waits[starts[users]]
    liked = (taken[:, None] // SHELF == shelves[users]).any(1)
    ratings = np.clip(np.round(2.8 + 1.4 * liked + rng.normal(0, 0.7, len(users))), 1, 5)

    user_ids = np.array([f"u{number}" for number in range(n_users)], object)
    log = pd.DataFrame({"user": user_ids[users], "item": item_ids[taken], "rating": ratings, "timestamp": times})
    tagged = np.flatnonzero(rng.random(len(log)) < 0.2)
    words = np.where(rng.random(len(tagged)) < 0.5, nouns[taken[tagged]], moods[taken[tagged]])
    return {
        "interactions": log,
        "items": pd.DataFrame({"item": item_ids, "title": titles, "categories": genres}),
        "tags": log.iloc[tagged].drop(columns="rating").assign(tag=words),
    }
