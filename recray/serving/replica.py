"""What one replica of the server does: it answers batches of requests, and takes up new models."""

from __future__ import annotations

import fcntl
import json
import logging
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recray.base.errors import InputError, RecrayError
from recray.base.files import Location
from recray.base.seeds import digest
from recray.serving.answering import Answerer, LlmAccess, Table
from recray.serving.asking import Asked
from recray.serving.batching import Call, Replies, Reply
from recray.serving.opening import model_entry, newest_model
from recray.serving.saved import model_of
from recray.serving.schemas import MAX_LISTS, MAX_ROWS
from recray.store import Entry, Ref

WATCH_EVERY = 1.0  # seconds between looks at the model's folder
WHO = ("users", "history", "events", "basket")
LIMITS = ("allow", "deny", "where", "where_not", "cap")
log = logging.getLogger("recray.serve")


@dataclass(frozen=True)
class _Served:
    answerer: Answerer
    description: dict[str, Any]


class ModelReplica:
    """Serves the model of `run`.

    Args:
        run: A run's folder, or a model folder.
        cache: A local folder for a checked copy of the model. The replicas of one machine map that one copy,
            so nothing that happens to `run` can harm the model in use, and a replica that restarts still has it.
        llm: Governs the rerank.
    """

    def __init__(self, run: str, cache: str, llm: LlmAccess) -> None:
        self._run, self._cache, self._llm = run, Path(cache), llm
        self._served: _Served | None = None
        self._copy = Entry(Location.of(self._cache / "model"))
        self._copied: object = None  # the folder's files, when it was last copied
        self._problem: str | None = None
        self._stopped = threading.Event()
        self.refresh()
        if self._served is None:
            raise InputError(self._problem)

    def watch(self) -> None:
        """Looks for a new model in the background from now on, until `stop`."""

        def look() -> None:
            while not self._stopped.wait(WATCH_EVERY):
                self.refresh()

        threading.Thread(target=look, daemon=True).start()

    def stop(self) -> None:
        """Ends the watch."""
        self._stopped.set()

    def refresh(self) -> None:
        """Takes up the folder's model if it has changed. The old one serves until the new is warm, or if it fails."""
        try:
            self._cache.mkdir(0o700, parents=True, exist_ok=True)
            self._take_up()
            self._problem = None
        except Exception as error:
            problem = str(error) if isinstance(error, RecrayError) else repr(error)
            if problem != self._problem:
                log.warning("The model in %s is not taken up. %s", self._run, problem)
            self._problem = problem

    def _take_up(self) -> None:
        with open(self._cache / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                self._copy_if_changed()
                problem = None
            except RecrayError as error:
                problem = error
            copy = self._copy.find()
            is_new = copy and (self._served is None or self._served.description["version"] != _version(copy))
            saved = model_of(copy) if copy and is_new else None
        if copy and saved:
            answerer = Answerer(saved, self._llm, lenient=True)
            _warm_up(answerer)
            counts = {"users": len(saved.window.user_ids), "items": len(saved.window.item_ids)}
            self._served = _Served(answerer, {"version": _version(copy), "system": saved.system} | counts)
        if problem:
            raise problem

    def _copy_if_changed(self) -> None:
        source = model_entry(self._run)
        infos = [file.info() for file in source.folder.files()]
        listing = [(info.path, info.size, info.mtime_ns) for info in infos]
        if listing == self._copied:
            return
        newest = newest_model(source)
        model_of(newest)  # so that the copy never holds what can't be opened
        self._copy.publish(newest)
        self._copied = listing

    def answer(self, calls: list[Call]) -> Replies:
        """A reply to each of `calls`, all from one model. Recommendations with the same options are made together."""
        served = self._served
        assert served is not None
        alike: dict[object, list[int]] = defaultdict(list)
        for number, call in enumerate(calls):
            alike[json.dumps(_options(call)) if call.method == "recommend" else number].append(number)
        replies: dict[int, Reply] = {}
        for numbers in alike.values():
            replies.update(zip(numbers, _guarded(served.answerer, [calls[number] for number in numbers]), strict=True))
        return Replies([replies[number] for number in range(len(calls))], served.description, self._problem)


def _version(model: Ref[Any]) -> str:
    return digest(model.digest, [part.digest for part in model.beside.values()])[:12]


def _warm_up(answerer: Answerer) -> None:
    """Does the work that is done once, such as compiling and indexing, before a request would have to."""
    user, item = answerer.reader.users[0], answerer.reader.items[0]
    for field in answerer.catalogue.fields:
        answerer.catalogue.kinds(field)
    calls = [
        Call("recommend", {"users": [user], "k": 10, "explain": True}),
        Call("recommend", {"users": [user], "events": {user: [item]}, "k": 10, "deny": [item], "rerank": False}),
        Call("recommend", {"basket": [], "k": 10}),
        Call("similar", {"items": [item], "k": 10}),
        Call("together", {"items": [item], "k": 10}),
        Call("audience", {"items": [item], "k": 10}),
    ]
    for call in calls:
        _answer(answerer, [call])


def _options(call: Call) -> dict[str, Any]:
    return {key: value for key, value in call.arguments.items() if key not in WHO}


def _guarded(answerer: Answerer, calls: list[Call]) -> list[Reply]:
    """`_answer`, where one call's fault fails no other."""
    try:
        return _answer(answerer, calls)
    except Exception as error:
        if len(calls) > 1:
            return [_guarded(answerer, [call])[0] for call in calls]
        if isinstance(error, InputError):
            return [Reply(422, json.dumps({"detail": str(error)}).encode())]
        log.exception("A request failed.")
        return [Reply(500, b'{"detail": "The model failed on this request. The server\'s log says why."}')]


def _answer(answerer: Answerer, calls: list[Call]) -> list[Reply]:
    """For calls to `recommend` with the same options, or for one call to another method."""
    method, options, notes = calls[0].method, _options(calls[0]), list[str]()
    k, filters = options.pop("k"), {key: options.pop(key) for key in LIMITS if key in options}
    if method == "audience":
        return [_reply(answerer, method, answerer.audience(k=k, notes=notes, **options).columns, notes)]
    limits = answerer.limits(notes, k, **filters)
    if method != "recommend":
        about_items = answerer.similar if method == "similar" else answerer.together
        return [_reply(answerer, method, about_items(limits=limits, notes=notes, **options).columns, notes)]

    own_notes = [list(notes) for _ in calls]
    parts = [_ask(answerer, call, told) for call, told in zip(calls, own_notes, strict=True)]
    llm_notes: list[str] = []
    table = answerer.recommend(Asked.join(parts, len(answerer.reader.items)), limits, llm_notes, **options)
    replies, first = [], 0
    for asked, told in zip(parts, own_notes, strict=True):
        without_llm = int(table.without_llm[first : first + len(asked)].sum())
        columns, popular_only = _rows_of(table, first, first + len(asked)), int(asked.no_history.sum())
        if not popular_only:
            del columns["fallback"]
        body = _reply(answerer, "recommendations", columns, told + llm_notes * bool(without_llm)).body
        replies.append(Reply(200, body, popular_only, without_llm))
        first += len(asked)
    return replies


def _ask(answerer: Answerer, call: Call, notes: list[str]) -> Asked:
    who = {key: call.arguments[key] for key in WHO if key in call.arguments}
    asked = answerer.reader.ask(notes, **who, keep_seen=call.arguments.get("filter_seen") is False)
    if len(asked) > MAX_LISTS or len(asked) * call.arguments["k"] > MAX_ROWS:
        raise InputError(
            f"{next(iter(who))}: {len(asked):,} users are too many. The limits are {MAX_LISTS:,} and {MAX_ROWS:,} rows."
        )
    return asked


def _rows_of(table: Table, first: int, end: int) -> dict[str, np.ndarray]:
    """The columns of the lists from `first` up to `end`."""
    rows = slice(*np.searchsorted(table.lists, [first, end]))
    return {name: column[rows] for name, column in table.columns.items()}


def _reply(answerer: Answerer, name: str, columns: dict[str, np.ndarray], notes: list[str]) -> Reply:
    values = [column.tolist() for column in answerer.typed_columns(columns).values()]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
    return Reply(200, json.dumps({name: rows} | ({"notes": notes} if notes else {}), allow_nan=False).encode())
