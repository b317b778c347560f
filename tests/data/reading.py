"""Reading tables as far as `Tables`, for the tests in this folder."""

from pathlib import Path

from recray.data.loading import NEVER, load_tables
from recray.data.published import resolve
from recray.data.settings import DataSettings

CASES = Path(__file__).parent / "cases"


def saved(folder, content, name="log.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


def tables(interactions, **settings):
    return load_tables(resolve(DataSettings(interactions=interactions, **settings)), seed=0)


def pairs(log, rows=slice(None)):
    return list(zip(log.user_ids[log.users[rows]], log.item_ids[log.items[rows]], strict=True))


def likes(found):
    """The (user, item) of each like that was never taken back, by user and time."""
    return pairs(found.log, found.liked if found.withdrawn is None else found.liked[found.withdrawn == NEVER])
