# Lambda, the vote count, the quantile and alpha together, for VoteGCL. Add ranker.name=irl to tune under the ranker.
extends: ../jobs/movielens.yaml
out: runs/tune-movielens
llm.audition: false
ranker.name: none
study:
  trials: 20
  search:
    model.cl_weight: {low: 0.005, high: 0.3, log: true}
    augment.votes: [1, 2, 4, 10]
    augment.quantile: [0.1, 0.25, 0.5, 1]
    rerank.alpha: {low: 0, high: 1, step: 0.1}
