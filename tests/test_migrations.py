"""What release 0.1.0 stored, in format 1, opens whole and means what it meant."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import recray
from recray.base.files import Location
from recray.config import read_job
from recray.serving.saved import save_model
from tests.support import run_locally

STORED = Path(__file__).parent / "stored/format-1"
RUN = STORED / "run"  # it keeps repeats, and has votes, a rerank, and SASRec as a member of its ranker


def assert_lists(found, file):
    expected = pd.read_csv(file, dtype={"user": str, "item": str})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-3)


@pytest.mark.parametrize("folder", [STORED, RUN], ids=["plain", "full"])
def test_a_model_gives_the_same_lists_and_can_be_saved_anew(folder, tmp_path):
    model = recray.load(folder)
    assert_lists(model.recommend(k=3, rerank=False), folder / "recommendations.csv")
    save_model(model.saved, Location.of(tmp_path))
    assert_lists(recray.load(tmp_path).recommend(k=3, rerank=False), folder / "recommendations.csv")


def test_its_rerank_gives_the_same_lists(server):
    assert_lists(recray.load(RUN, llm_url=server.url).recommend(k=3), RUN / "reranked.csv")


def test_a_run_is_repeated_from_its_config_with_the_same_figures_and_its_stored_votes(server, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    places = {"out": folder, "data.interactions": folder / "log.csv", "data.items": folder / "items.csv"}
    metrics = run_locally(read_job(folder / "config.yaml"), places, {"llm.url": server.url}).metrics
    found = {name: result["valid"]["ndcg@10"] for name, result in metrics["results"].items()}
    assert found == pytest.approx({"votegcl": 0.1443, "irl": 0.3658}, abs=0.02)
    assert not any("like most" in prompt for prompt in server.prompts)  # the votes' question
    assert metrics["llm"]["cached"] >= metrics["votes"]["replies"] > 0
