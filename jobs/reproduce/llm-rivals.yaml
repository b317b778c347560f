# VoteGCL beside the other LLM-enhanced models, with a profile for every user and item.
extends: ../movielens.yaml
out: runs/reproduce/llm-rivals
data.split: last
llm.audition: false
llm.verdict_seeds: 1
ranker.name: none
rerank.alpha: 0
baselines: [lightgcn, rlmrec, rlmrec-gen, kar, llmrec]
experiment.reference: lightgcn
