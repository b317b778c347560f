# A small study on the generated sample, with the demo's LLM.
extends: ../recray/demo.yaml
out: runs/tune-demo
llm.audition: false
ranker.name: none
study:
  trials: 8
  finalists: 2
  search:
    model.cl_weight: {low: 0.005, high: 0.3, log: true}
    augment.votes: [1, 2, 4]
    augment.quantile: [0.05, 0.15]
    rerank.alpha: {low: 0, high: 1, step: 0.1}
