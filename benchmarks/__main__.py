"""Each command prints one line of JSON figures for each thing measured. Run nothing else meanwhile."""

import importlib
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


# These have options of their own, which --help shows. Their modules are imported only when they are run, since
# libraries that are loaded here would lower the memory measured in other commands.
OWN_COMMANDS = {
    "gpu": ("gpu", "Every GPU path, checked against the CPU, within 10 minutes."),
    "workers": ("workers", "One fit on one worker and on several."),
    "kernels": ("kernels", "Each hand-written kernel beside plain torch."),
    "ballots": ("voting", "How often each ballot picks the validation item."),
    "variants": ("voting", "Other wordings of the likelihood ballot."),
    "agreement": ("voting", "What more votes buy."),
    "voting": ("voting", "The votes' speed."),
    "edges": ("voting", "VoteGCL on our own votes, beside the controls and the authors' edges."),
    "speed": ("serve", "The HTTP server's latency and throughput."),
    "soak": ("serve", "A long load on the server, with a replica killed and the model replaced."),
}


def _hand_over(context: typer.Context) -> None:
    module = importlib.import_module(f"benchmarks.{OWN_COMMANDS[context.info_name][0]}")
    if hasattr(module, "app"):
        module.app()
    else:
        alone = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
        alone.command()(module.main)
        alone(args=context.args)


for _name, (_, _help) in OWN_COMMANDS.items():
    _passed_on = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(_name, help=_help, context_settings=_passed_on, add_help_option=False)(_hand_over)

app()
