"""A small shop's log, for the report's tests."""

import numpy as np
import pandas as pd


def shop_log():
    """Ten weeks of visits. Each user has three staples, and some first come in the last week."""
    rng, rows = np.random.default_rng(0), []
    for user in range(70):
        staples = rng.choice(60, 3, replace=False)
        for week in range(9 if user >= 60 else 0, 10):
            time = pd.Timestamp("2024-01-01") + pd.Timedelta(weeks=week, days=user % 7, hours=12)
            items = {*rng.choice(staples, 2), int(rng.integers(60))}
            rows += [(f"<b>u{user}", f"i{item}", time) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "time"])
