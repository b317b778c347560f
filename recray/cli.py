"""The command line."""

import atexit
import dataclasses
import enum
import gc
import json
import os
import signal
import sys
from typing import Annotated, Any

import typer

import recray
from recray.base.errors import machine_faults

SELDOM = 200_000  # new objects between garbage collections
app = typer.Typer(
    help="Train a recommender on Ray, and learn whether the LLM was worth its cost.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Words = Annotated[list[str] | None, typer.Argument(metavar="[FILE.yaml] [key=value ...]", show_default=False)]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, or a copy of its model folder.")]
Count = Annotated[int, typer.Option("-k", help="Items in each list.")]
Out = Annotated[str | None, typer.Option(help="A .csv or .parquet file, in place of standard output.")]
Items = Annotated[list[str], typer.Argument(help="Item ids.", show_default=False)]
Events = Annotated[str, typer.Argument(metavar="EVENTS", help="A file like the log, with later events.")]
Allow = Annotated[str | None, typer.Option(help="A file of the only items to list.")]
Deny = Annotated[str | None, typer.Option(help="A file of items never to list.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD=VALUE", help="Only such items: category=Comedy, price=5..20. May be repeated."),
]
WhereNot = Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="No such items. May be repeated.")]
Caps = Annotated[
    list[str] | None, typer.Option(metavar="[FIELD=]N", help="At most N of one category, or of one value of FIELD.")
]
FilterSeen = Annotated[bool | None, typer.Option("--filter-seen/--keep-seen", help="Default: as data.repeats.")]
LlmUrl = Annotated[str | None, typer.Option(help="A server for the rerank.")]
TrustModel = Annotated[
    bool, typer.Option("--trust-model", help="Let the model folder use its own LLM command, arguments and key.")
]


class Export(enum.StrEnum):
    """What `recray export` can write."""

    items = "items"
    users = "users"
    edges = "edges"


class File(os.PathLike[str]):
    """Marks a name as a file's and not an id. Unlike `Path`, it keeps a URI whole."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __fspath__(self) -> str:
        return self.name


def _print(text: str, file: Any = None) -> None:
    from recray.base.console import plain

    print(plain(text), file=file)


def _file(name: str | None) -> File | None:
    return None if name is None else File(name)


def _conditions(option: str, words: list[str] | None) -> dict[str, list[str]] | None:
    """The values for each field. A field that is named twice may have either value."""
    conditions: dict[str, list[str]] = {}
    for word in words or []:
        field, equals, value = word.partition("=")
        if not equals:
            raise recray.InputError(f"{option}: expected FIELD=VALUE, such as category=Comedy, not {word!r}.")
        conditions.setdefault(field, []).append(value)
    return conditions or None


def _caps(words: list[str] | None) -> int | dict[str, int] | None:
    limits = {}
    for word in words or []:
        field, _, limit = word.rpartition("=")
        if not limit.isdecimal() or (not field and len(words or []) > 1):
            raise recray.InputError(f"--cap: expected one number, or each as FIELD=NUMBER, not {word!r}.")
        limits[field] = int(limit)
    return limits.get("", limits or None)


def _filters(
    allow: str | None, deny: str | None, where: list[str] | None, where_not: list[str] | None, cap: list[str] | None
) -> dict[str, Any]:
    return {
        "allow": _file(allow),
        "deny": _file(deny),
        "where": _conditions("--where", where),
        "where_not": _conditions("--where-not", where_not),
        "cap": _caps(cap),
    }


def _load(run: str, llm_url: str | None = None, trust_model: bool = False) -> Any:
    """Opens a model for one command, most of whose time is imports. Collecting their objects only adds to it."""
    gc.set_threshold(SELDOM)
    atexit.register(gc.freeze)
    return recray.load(run, llm_url, trust_model=trust_model)


def _write(table: Any, out: str | None) -> None:
    from recray.serving.output import write

    write([table], out)


def _show(run: Any) -> None:
    from recray.base.files import below
    from recray.report.console import run_summary

    _print("\n" + run_summary(run.metrics))
    requests = "LLM requests in this run: {requests:,} made, {cached:,} from the store, {failed:,} unusable."
    _print(requests.format(**run.metrics["llm"]))
    _print(f"Report: {below(run.out, 'report.html')}")


@app.command()
def demo(words: Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]")] = None) -> None:
    """Run the whole pipeline on a generated sample, with a small local LLM."""
    _show(recray.demo(*words or []))


@app.command()
def run(words: Words = None) -> None:
    """Train, evaluate and save a recommender."""
    _show(recray.run(*words or []))


@app.command()
def check(words: Words = None) -> None:
    """Read the data, and say what it holds and what the LLM would be asked."""
    _print("\n".join(recray.check(*words or [])["lines"]))


@app.command()
def tune(words: Words = None) -> None:
    """Search settings with Ray Tune, and run the winner."""
    from recray.base.files import below

    study = recray.tune(*words or [])
    _print(study.verdict)
    _print(f"Report: {below(study.out, 'report.html')}\nJob file: {below(study.out, 'best.yaml')}")


@app.command()
def compare(words: Words = None) -> None:
    """Run variants of a job over seeds, and write table.md and table.csv."""
    _print(recray.compare(*words or []).to_string(index=False, float_format="{:.4f}".format, na_rep=""))


@app.command()
def recommend(
    run: RunFolder,
    users: Annotated[str | None, typer.Option(help="A file of user ids. Default: every user.")] = None,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="A user's id. May be repeated.")] = None,
    events: Annotated[str | None, typer.Option(help="A log of users' latest events, to add to their own.")] = None,
    history: Annotated[str | None, typer.Option(help="A log of users' whole histories.")] = None,
    basket: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="An item in a basket. May be repeated.")
    ] = None,
    k: Count = 10,
    out: Out = None,
    allow: Allow = None,
    deny: Deny = None,
    where: Where = None,
    where_not: WhereNot = None,
    cap: Caps = None,
    filter_seen: FilterSeen = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add a reason to each row.")] = False,
    rerank: Annotated[bool, typer.Option(help="Use the LLM, if the model gives it weight.")] = True,
    llm_url: LlmUrl = None,
    trust_model: TrustModel = False,
    ray: Annotated[bool, typer.Option("--ray", help="Spread the users over the cluster at RAY_ADDRESS.")] = False,
) -> None:
    """Write recommendations: user, item, rank, score."""
    from recray.api import recommend_to

    if user and users:
        raise recray.InputError("Give --user or --users, not both.")
    recommend_to(
        out,
        _load(run, llm_url, trust_model=trust_model),
        on_cluster=ray,
        users=user or _file(users),
        events=_file(events),
        history=_file(history),
        basket=basket or None,
        k=k,
        filter_seen=filter_seen,
        explain=explain,
        rerank=rerank,
        **_filters(allow, deny, where, where_not, cap),
    )


@app.command()
def similar(
    run: RunFolder,
    items: Items,
    k: Count = 10,
    by_text: Annotated[bool, typer.Option("--by-text", help="Compare the catalogue's text, not the graph.")] = False,
    out: Out = None,
    allow: Allow = None,
    deny: Deny = None,
    where: Where = None,
    where_not: WhereNot = None,
    cap: Caps = None,
) -> None:
    """Write the items nearest to the given ones."""
    _write(_load(run).similar(items, k, by_text=by_text, **_filters(allow, deny, where, where_not, cap)), out)


@app.command()
def together(
    run: RunFolder,
    items: Items,
    k: Count = 10,
    out: Out = None,
    allow: Allow = None,
    deny: Deny = None,
    where: Where = None,
    where_not: WhereNot = None,
    cap: Caps = None,
) -> None:
    """Write the items that are bought together with the given ones."""
    _write(_load(run).together(items, k, **_filters(allow, deny, where, where_not, cap)), out)


@app.command()
def audience(
    run: RunFolder,
    items: Items,
    k: Annotated[int, typer.Option("-k", help="Users for each item.")] = 10,
    out: Out = None,
    filter_seen: FilterSeen = None,
) -> None:
    """Write the best users for the given items."""
    _write(_load(run).audience(items, k, filter_seen=filter_seen), out)


@app.command()
def export(run: RunFolder, what: Export, out: Out = None) -> None:
    """Write the items' or users' embeddings, or the added edges."""
    model = _load(run)
    _write(model.edges() if what == Export.edges else model.embeddings(what.value), out)


@app.command()
def serve(
    run: RunFolder,
    host: Annotated[str, typer.Option(help="Any but loopback needs a token in RECRAY_SERVE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free one.")] = 8000,
    replicas: Annotated[int, typer.Option(help="Processes that hold the model.")] = 2,
    llm_url: LlmUrl = None,
    llm_timeout: Annotated[float, typer.Option(help="Seconds after which the model's own order is served.")] = 2.0,
    trust_model: TrustModel = False,
) -> None:
    """Serve a model over HTTP, and take up each new one in its folder."""
    recray.serve(run, host, port, replicas=replicas, llm_url=llm_url, llm_timeout=llm_timeout, trust_model=trust_model)


@app.command()
def update(
    run: RunFolder,
    events: Events,
    items: Annotated[str | None, typer.Option(help="A file of new or changed catalogue rows.")] = None,
) -> None:
    """Fold new events, users and items into a model, without training."""
    _print(str(recray.update(run, events, items)))


@app.command()
def evaluate(
    run: RunFolder,
    events: Events,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a model on later events, and say whether it is time to train again."""
    found = recray.evaluate(run, events)
    _print(json.dumps(dataclasses.asdict(found), indent=1) if as_json else str(found))


def main() -> None:
    """Runs the command, and reports a fault in the input or the machine without a traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `ray job stop` should clean up as Ctrl-C does
    try:
        with machine_faults():
            app(prog_name="recray")
    except recray.RecrayError as error:
        _print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.status)
