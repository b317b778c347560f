# A grid over the settings of VoteGCL's ablations.
extends: ../jobs/movielens.yaml
out: runs/tune-ablation
llm.audition: false
ranker.name: none
rerank.alpha: 0
data.split: last
study:
  sampler: grid
  second_objective: aplt
  search:
    model.cl_weight: [0.01, 0.05, 0.1, 0.2]
    augment.quantile: [0.25, 0.5, 0.75, 1]
    augment.top: [1, 2, 3]
