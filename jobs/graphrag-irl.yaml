# GraphRAG-IRL alone, under its own protocol: the full pipeline of the paper.
extends: movielens.yaml
out: runs/graphrag-irl
data.min_rating: 4
evaluation.protocol: sampled
model.name: lightgcn
ranker.name: irl-mlp-graph
rerank: {shortlist: blend, prompt: persona}
baselines: [random, popularity, logreg]
