# GraphRAG-IRL's tables, with the joined default (irl) beside them.
# The LLM variants rerank the system that wins on validation, which is the paper's ranker in the variant below.
extends: ../graphrag-irl.yaml
out: runs/reproduce/graphrag-irl
model.name: votegcl
ranker.name: irl
rerank.alpha: 0
baselines: [random, popularity, logreg, logreg-graph, irl-linear, irl-mlp, irl-mlp-graph]
experiment:
  seeds: [0]
  reference: logreg
  published: {logreg: 0.223, logreg-graph: 0.228, irl-mlp: 0.237, irl-mlp-graph: 0.258}
  variants:
    paper's ranker:
      model: {name: mf, epochs: 1}
      ranker.name: irl-mlp-graph
      rerank:
        alpha: null
        compare: [[model, persona], [model, plain], [graph, plain], [random, plain]]
