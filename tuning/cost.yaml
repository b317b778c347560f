# The same search, for the Pareto front of accuracy against LLM requests.
extends: movielens.yaml
out: runs/tune-cost
study.second_objective: llm_cost
