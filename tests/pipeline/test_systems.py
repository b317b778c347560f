"""The second paper's rankers and the LLM-enhanced rivals, side by side in one run."""

from tests.pipeline.support import served
from tests.support import QUICK, run_locally


def test_the_second_papers_table_and_the_llm_rivals(sample, server, tmp_path, encoder_model):
    systems = ["random", "logreg", "irl-linear", "irl-mlp-graph", "rlmrec", "kar", "llmrec", "graphda"]
    job = {"data.interactions": sample, "out": tmp_path, "evaluation.protocol": "sampled", "baselines": systems}
    job |= {"ranker": {"name": "irl", "members": ["sasrec"]}, "profiles.limit": 20, "refit": False}
    results = run_locally(QUICK, served(server), job).metrics["results"]
    assert set(systems) < set(results)
    assert max(results, key=lambda name: results[name]["test"]["ndcg@10"]) == "irl"
