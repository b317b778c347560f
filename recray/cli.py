"""The command line."""

import enum
import os
import signal
import sys
from typing import Annotated, Any

import typer

import recray
from recray.base.errors import machine_faults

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


class Export(enum.StrEnum):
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


def _show(run: Any) -> None:
    metrics, width = run.metrics, max(map(len, run.metrics["results"])) + 2
    _print(f"\n{'':{width}}valid NDCG@10  test NDCG@10  Recall@10  APLT@10")
    for name, row in metrics["results"].items():
        ndcg, recall, aplt = (row["test"][f"{key}@10"] for key in ("ndcg", "recall", "aplt"))
        _print(f"{name:{width}}{row['valid']['ndcg@10']:13.4f}{ndcg:14.4f}{recall:11.4f}{aplt:9.4f}")
    _print(
        f"Protocol: {metrics['protocol']}.{' The data is synthetic.' * metrics['data']['synthetic']}\n\n{run.verdict}"
    )
    _print(
        "LLM requests in this run: {requests:,} made, {cached:,} from the store, {failed:,} unusable.".format(
            **metrics["llm"]
        )
    )
    _print(f"Report: {run.out}/report.html")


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
    study = recray.tune(*words or [])
    _print(
        "Trial {trial} won with {settings}: NDCG@10 {valid:.4f} on validation, {test:.4f} on test.".format(
            **study.winner
        )
    )
    _print(f"Report: {study.out}/report.html\nJob file: {study.out}/best.yaml")


@app.command()
def compare(words: Words = None) -> None:
    """Run variants of a job over seeds, and write table.md and table.csv."""
    _print(recray.compare(*words or []).to_string(index=False, float_format="{:.4f}".format, na_rep=""))


@app.command()
def recommend(
    run: RunFolder,
    users: Annotated[str | None, typer.Option(help="A file of user ids. Default: every user.")] = None,
    history: Annotated[str | None, typer.Option(help="A log of new users' events.")] = None,
    k: Count = 10,
    out: Out = None,
    allow: Annotated[str | None, typer.Option(help="A file of the only items to recommend.")] = None,
    deny: Annotated[str | None, typer.Option(help="A file of items never to recommend.")] = None,
    filter_seen: Annotated[
        bool | None, typer.Option("--filter-seen/--keep-seen", help="Default: as data.repeats.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add a reason to each row.")] = False,
    rerank: Annotated[bool, typer.Option(help="Use the LLM, if the model gives it weight.")] = True,
    llm_url: Annotated[str | None, typer.Option(help="A server for the rerank.")] = None,
    ray: Annotated[bool, typer.Option("--ray", help="Spread the users over the cluster at RAY_ADDRESS.")] = False,
) -> None:
    """Write recommendations: user, item, rank, score."""
    from recray.api import recommend_to

    files = {
        key: File(name)
        for key, name in {"users": users, "history": history, "allow": allow, "deny": deny}.items()
        if name is not None
    }
    recommend_to(out, run, llm_url, ray, k=k, filter_seen=filter_seen, explain=explain, rerank=rerank, **files)


@app.command()
def similar(
    run: RunFolder,
    items: list[str],
    k: Count = 10,
    by_text: Annotated[bool, typer.Option("--by-text", help="Compare the catalogue's text, not the graph.")] = False,
    out: Out = None,
) -> None:
    """Write the items nearest to the given ones."""
    from recray.serving.output import write

    write([recray.load(run).similar(items, k, by_text=by_text)], out)


@app.command()
def export(run: RunFolder, what: Export, out: Out = None) -> None:
    """Write the items' or users' embeddings, or the added edges."""
    from recray.serving.output import write

    model = recray.load(run)
    write([model.edges() if what == Export.edges else model.embeddings(what.value)], out)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `ray job stop` should clean up as Ctrl-C does
    try:
        with machine_faults():
            app(prog_name="recray")
    except recray.RecrayError as error:
        _print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.status)
