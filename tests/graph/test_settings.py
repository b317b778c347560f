"""Each model's own settings behind the `model` group, and what names a fit."""

import importlib
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from recray.graph.models import MODELS, is_trainable
from recray.graph.models.lightgcn import LightGCN
from recray.graph.settings import ModelSettings
from recray.models.trainable import FitData
from recray.training.loop import Training
from tests.graph.toy import EVENTS, finish

# As a run's config.yaml used to name them, whatever the model.
EVERY_KEY = {"backbone": "lightgcn", "dim": "8", "layers": "3", "epochs": "5", "batch_size": None}
EVERY_KEY |= {"learning_rate": "0.01", "smoothing": "0", "l2": "0.003", "patience": "8", "eval_every": "4"}
EVERY_KEY |= {"choose_at": None, "cl_weight": "0.05", "temperature": "0.2", "contrast_block": "128", "noise": "0.0"}
EVERY_KEY |= {"dropout": "0.0", "served_graph": "augmented", "readout": "mean", "max_length": "200"}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_every_key_and_its_dump_means_the_same(name):
    assert ModelSettings(name=name, **EVERY_KEY).model_dump()["layers"] == 3
    usual = ModelSettings(name=name)
    assert ModelSettings(**usual.model_dump(mode="json")).key == usual.key
    assert set(ModelSettings.known_keys()) == {"name", *EVERY_KEY}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"name": "lightgcn"}, {"l2": 0.003, "learning_rate": 0.01, "smoothing": 0}),
        ({"name": "sgl"}, {"l2": 0, "learning_rate": 0.004, "smoothing": 6, "dropout": 0.1, "cl_weight": 0.1}),
        ({"name": "xsimgcl"}, {"temperature": 0.15, "noise": 0.2}),
        ({}, {"l2": 0.003, "learning_rate": 0.004, "smoothing": 6, "dim": 256}),
        ({"cl_weight": 0}, {"learning_rate": 0.01, "smoothing": 0}),
        ({"dim": 32}, {"learning_rate": 0.01, "smoothing": 6}),
        ({"backbone": "ngcf"}, {"dim": 128, "learning_rate": 0.004, "dropout": 0.1, "l2": 0}),
        ({"backbone": "xsimgcl"}, {"temperature": 0.2, "noise": 0.2}),
    ],
)
def test_a_model_brings_its_own_defaults(given, expected):
    settings = ModelSettings(**given)
    assert settings.own.model_dump(include=set(expected)) == expected == settings.model_dump(include=set(expected))
    assert settings.model_fields_set == set(given)


@pytest.mark.parametrize(
    ("given", "key", "kind"),
    [
        ({"dims": 3}, "dims", "extra_forbidden"),
        ({"key": 3}, "key", "extra_forbidden"),
        ({"backbone": "mf"}, "backbone", "literal_error"),
        ({"temperature": 0}, "temperature", "greater_than_equal"),
        ({"name": "mf", "dropout": 2}, "dropout", "less_than"),
    ],
)
def test_a_bad_key_is_named_even_if_the_model_would_not_read_it(given, key, kind):
    with pytest.raises(ValidationError) as caught:
        ModelSettings(**given)
    assert [(fault["loc"], fault["type"]) for fault in caught.value.errors()] == [((key,), kind)]


@pytest.mark.parametrize(
    ("name", "message"),
    [("nope", "choose from mf"), ("no_such:Model", "Can't import"), ("json:dumps", "not a subclass")],
)
def test_a_bad_name_is_refused(name, message):
    with pytest.raises(ValidationError, match=message):
        ModelSettings(name=name)
    assert is_trainable(name) == (":" in name)


def test_a_key_holds_only_what_the_model_reads():
    def changes_the_key(name, **change):
        return ModelSettings(name=name, **change).key != ModelSettings(name=name).key

    assert [changes_the_key(name, layers=3) for name in ("mf", "lightgcn", "sasrec")] == [False, True, True]
    assert [changes_the_key(name, cl_weight=0.5) for name in ("lightgcn", "votegcl")] == [False, True]
    assert [changes_the_key(name, max_length=9) for name in ("votegcl", "sasrec")] == [False, True]


def test_a_rival_takes_the_shared_changes_even_those_that_the_model_does_not_read():
    mf = ModelSettings(name="mf", dim=8, layers=3, epochs=7, noise=0.9)
    assert mf.rival("simgcl").key == ModelSettings(name="simgcl", dim=8, layers=3, epochs=7).key
    assert mf.rival("sasrec").key == ModelSettings(name="sasrec", epochs=7).key


def test_the_flags_say_what_a_model_can_do():
    classes = {name: ModelSettings(name=name).model_class for name in MODELS}
    assert [name for name, model in classes.items() if model.uses_added_edges] == ["votegcl"]
    assert [name for name, model in classes.items() if model.reads_history] == ["sasrec"]
    assert len({model.description for model in classes.values()}) == len(MODELS)
    assert LightGCN.shards_by_columns
    assert not type("Subclass", (LightGCN,), {}).shards_by_columns


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a user's module, which is forgotten after the test."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()

    yield write
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_an_edit_to_a_users_model_or_what_it_builds_on_changes_its_key(write_module):
    sources = {
        "my_numbers": "SCALE = 2\n",
        "my_base": "from my_numbers import SCALE\nfrom recray.graph.models.mf import MF\nclass Base(MF): pass\n",
        "my_model": "import json\nimport my_base\nclass Mine(my_base.Base): pass\n",
        "unrelated": "",
    }
    for name, source in sources.items():
        write_module(name, source)
    for name, source in sources.items():
        running = ModelSettings(name="my_model:Mine", dim=64)
        before = running.key
        write_module(name, f"{source}EDITED = True\n")
        assert (ModelSettings(name="my_model:Mine", dim=64).key != before) == (name != "unrelated")
        assert pickle.loads(pickle.dumps(running.sized(10**6))).key == before


@pytest.mark.parametrize(("base", "l2"), [("model:GraphModel", 0), ("model:Model", 0), ("models.mf:MF", 0.01)])
def test_a_users_model_with_no_settings_class_may_read_every_key(write_module, base, l2):
    module, name = base.split(":")
    write_module("my_model", f"from recray.graph.{module} import {name}\nclass Mine({name}): pass\n")
    own = ModelSettings(name="my_model:Mine", dropout="0.3").own
    assert (own.dropout, own.noise, own.l2) == (0.3, 0, l2)
    assert {"name", *own.model_dump()} == set(ModelSettings.known_keys())


def test_the_examples_in_the_docs_train(write_module):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    write_module("my_models", "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))

    def vectors(name, **given):
        settings = ModelSettings(name=f"my_models:{name}", dim=8, epochs=2, **given)
        return finish(Training(FitData(EVENTS), settings, seed=0)).scorer.item_vectors

    np.testing.assert_allclose(vectors("Pulled", pull=0), vectors("OneHop"), atol=1e-6)
    assert not np.allclose(vectors("Pulled", pull=5), vectors("OneHop"), atol=1e-3)
    with pytest.raises(ValidationError, match="pull"):
        vectors("Pulled", pull=-1)


def test_the_list_of_models_and_the_groups_of_settings_import_no_torch():
    script = "import sys, recray.graph.settings; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
