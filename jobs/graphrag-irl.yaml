# GraphRAG-IRL alone, under its own protocol: the full pipeline of the paper.
extends: movielens.yaml
out: runs/graphrag-irl
data.split: last
data.min_rating: 4
llm.audition: false
llm.verdict_seeds: 1
evaluation.protocol: sampled
model.name: lightgcn
ranker.name: irl-mlp-graph
rerank: {shortlist: blend, prompt: persona, ballot: token, ballot: token}
baselines: [random, popularity, logreg]
