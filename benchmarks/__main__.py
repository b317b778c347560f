"""Each command prints one line of JSON figures for each thing measured. Run nothing else meanwhile."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common import measure, show

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)
Settings = Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]")]
_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)


@app.command()
def epochs(splits: list[Path], models: str = "lightgcn,votegcl,sgl,xsimgcl", recbole: Path | None = None) -> None:
    """Epoch times on the VoteGCL authors' splits. --recbole names the Python of an environment that has RecBole."""
    from benchmarks import epochs

    epochs.main(splits, SCRATCH, models.split(","), recbole)


@app.command()
def sooner(split: Path, recipe: Path) -> None:
    """The default VoteGCL's accuracy and time beside those of RECIPE, a run of jobs/votegcl.yaml."""
    from benchmarks import epochs

    epochs.time_to_accuracy(split, recipe, SCRATCH)


@app.command()
def scale(settings: Settings = None, rows: str = "200000,2000000", users: int = 0) -> None:
    """The pipeline without an LLM, on generated logs; then recommendations for so many --users."""
    from benchmarks import scale

    scale.growth(SCRATCH, [int(size) for size in rows.split(",")], settings or [], users)


@app.command()
def reading(rows: int = 10_000_000) -> None:
    """Reading and splitting a generated CSV."""
    from benchmarks import scale

    scale.reading(SCRATCH, rows)


@app.command()
def serving(run: Path) -> None:
    """The Python calls and the commands, on a finished run."""
    from benchmarks import scale

    scale.serving(run, SCRATCH)


@app.command()
def future(log: Path, cuts: str, days: int, settings: Settings = None, columns: str = "user,item,time") -> None:
    """Trains before each of the comma-separated dates CUTS, and scores the DAYS after it, beside plain rules."""
    from benchmarks import future

    future.main(log, cuts.split(","), days, columns.split(","), settings or [], SCRATCH)


@app.command()
def command(words: list[str]) -> None:
    """Time and peak memory of any recray command."""
    show(" ".join(words), **measure(*words))


@app.command("all")
def everything(movielens: Path, splits: list[Path]) -> None:
    """All that needs no LLM."""
    epochs(splits)
    command(["run", f"data.interactions={movielens}", "llm.engine=none", f"out={SCRATCH / 'run'}"])
    serving(SCRATCH / "run")
    reading()
    scale()


def _about_the_llm() -> None:
    """One of the LLM's benchmarks. Add --help for its own options."""
    from benchmarks import voting  # only now: libraries loaded here would lower the memory measured in other commands

    voting.app()


for _name in ("ballots", "variants", "agreement", "voting", "edges"):
    _passed_on = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(_name, context_settings=_passed_on, add_help_option=False)(_about_the_llm)

app()
