# VoteGCL alone, with the paper's settings. On the authors' split, with their edges:
#   recray run jobs/votegcl.yaml data.interactions=SPLIT augment.edges=SPLIT/train_augmented.txt
extends: movielens.yaml
out: runs/votegcl
data.split: last
llm.audition: false
llm.verdict_seeds: 1
retriever: &paper
  dim: 256
  layers: 2
  epochs: 100
  batch_size: 2048
  learning_rate: 0.001
  smoothing: 0
  l2: 0
  patience: null
  eval_every: 5
  choose_at: 10
  contrast_block: 4096 # the whole batch
model: *paper
model.name: votegcl
model.cl_weight: 0.1
model.temperature: 0.2
augment:
  votes: 8
  quantile: 0.25
  candidates: 10
  top: 1
  ballot: reason
  candidate_categories: true
  early_stop: false
ranker.name: none
rerank.alpha: 0
baselines: [popularity, lightgcn]
