import functools
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import recray
from recray.base.files import Location
from recray.ranking.recommender import RerankPlan
from recray.serving.saved import save_model
from recray.voting.settings import RerankSettings
from tests.serving import shop
from tests.support import run_locally


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(name)` is the run of one of `shop.JOBS`, made once."""

    @functools.cache
    def run(name):
        return run_locally(shop.COMMON, shop.JOBS[name], {"out": str(tmp_path_factory.mktemp(name))})

    return run


@pytest.fixture(scope="session")
def loaded(trained):
    """`loaded(name)` is that run's model."""
    return functools.cache(lambda name: recray.load(trained(name)))


@pytest.fixture
def copied(trained, tmp_path):
    """`copied(name)` is a new copy of that run's model folder."""
    return lambda name, to="copy": shutil.copytree(Path(trained(name).out) / "model", tmp_path / to)


@pytest.fixture
def with_llm(loaded, tmp_path):
    """`with_llm(**llm)` is the folder of a model whose order is the LLM's, with those stored `llm` settings."""

    def save(**llm):
        saved = loaded("ranker").saved
        settings = RerankSettings(alpha=1, top=5, ballot="token").model_dump()
        template = (Path(recray.__file__).parent / "voting/templates/rerank.jinja").read_text()
        plan = RerankPlan(settings, {"engine": "server", "model": "fake", "retries": 0} | llm, template, None)
        save_model(replace(saved, recommender=replace(saved.recommender, reranker=plan)), Location.of(tmp_path / "llm"))
        return tmp_path / "llm"

    return save
