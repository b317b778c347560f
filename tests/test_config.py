from pathlib import Path

import pytest

from recray import InputError
from recray.config import Config, build, keys, override, read_job
from recray.studies.settings import ExperimentSettings, StudySettings
from recray.studies.space import Space
from tests.support import cli

ROOT = Path(__file__).parents[1]
JOBS = [
    file
    for folder in ("jobs", "tuning")
    for file in sorted((ROOT / folder).rglob("*.yaml"))
    if "cluster" not in file.parts[-2:] and file.name != "serve.yaml"  # those are Ray's own formats
]


def config(*changes):
    return build(Config, override({}, changes))


def test_the_last_value_wins_and_text_stays_text():
    found = config(
        {"model": {"dim": 8, "layers": 3}}, "model.dim=16", "out=007", "model.patience=null", "llm.engine=none"
    )
    assert (found.model.dim, found.model.layers, found.out, found.model.patience) == (16, 3, "007", None)
    assert config("model.learning_rate=1e-3", "baselines=[]", "refit=false").model.learning_rate == 0.001


def test_the_contrasts_schedule_goes_with_the_contrast_and_does_not_pass_to_rivals():
    def schedule(settings):
        return settings.learning_rate, settings.smoothing

    on, off = config().model, config("model.cl_weight=0").model
    assert (schedule(on), schedule(off)) == ((0.004, 6), (0.01, 0))
    narrow = config("model.dim=32").model
    assert (schedule(narrow), schedule(narrow.rival("ngcf"))) == ((0.01, 6), (0.005, 0))
    for model in (on, off):
        assert [schedule(model.rival(name)) for name in ("sgl", "lightgcn")] == [(0.004, 6), (0.01, 0)]


def test_a_model_brings_its_own_defaults():
    assert config("model.name=xsimgcl").changed("model.name=sgl").model.temperature == 0.2
    assert config("model.dim=8", "model.cl_weight=0.7").model.rival("sgl").model_dump(include={"dim", "cl_weight"}) == {
        "dim": 8,
        "cl_weight": 0.1,
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.dims=3", "Unknown setting model.dims. Did you mean model.dim?"),
        ("modle.dim=3", "Did you mean model.dim"),
        ("augment.quantile=2", "augment.quantile"),
        ("model.name=nope", "choose from"),
        ("llm.engine=server", "needs llm.url"),
        ("llm.url=http://me:secret@127.0.0.1/v1", "^llm.url: a URL may hold no key"),
        ("dim", "key=value"),
    ],
)
def test_bad_settings_name_the_key(change, message):
    with pytest.raises(InputError, match=message):
        config(change)


@pytest.mark.parametrize("file", JOBS, ids=lambda file: file.name)
def test_every_shipped_file_is_valid(file):
    tree = read_job(file)
    study, experiment = tree.pop("study", None), tree.pop("experiment", None)
    job = build(Config, tree)
    assert job.data.interactions
    if study:
        assert Space(job, build(StudySettings, study)).trained
    for changes in build(ExperimentSettings, experiment or {}).variants.values():
        assert job.changed(changes or {}) != job


def test_the_docs_name_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    names = [*keys(Config), *keys(StudySettings), *keys(ExperimentSettings)]
    assert [key for key in names if f"{key.rpartition('.')[2]}`" not in page] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("run",),
        ("run", "missing.yaml"),
        ("check", "data.interactions=missing.csv"),
        ("recommend", "."),
        ("tune", "seed=1"),
    ],
)
def test_a_users_fault_exits_with_2_and_no_traceback(tmp_path, arguments):
    result = cli(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stderr[:6]) == (2, "Error:")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rival", ["mf", "ngcf", "sgl", "sasrec"])
def test_a_runs_resolved_settings_give_the_same_rivals(rival):
    short = config("model.epochs=7").sized(10**6)
    resolved = config(short.model_dump(mode="json")).sized(10**6)
    assert resolved.model.rival(rival).model_dump() == short.model.rival(rival).model_dump()
    assert resolved.model.rival(rival).epochs == 7
