# VoteGCL's main comparison and the controls, for every model that needs no LLM, on one of the authors' splits:
#   recray compare jobs/reproduce/votegcl-amazon.yaml data.interactions=SPLIT augment.edges=SPLIT/train_augmented.txt
# Every model has recray's default schedule. jobs/votegcl.yaml has the paper's.
data.interactions: ml-latest-small
data.split: last
out: runs/reproduce/votegcl
llm.audition: false
llm.verdict_seeds: 1
ranker.name: none
rerank.alpha: 0
baselines:
  [popularity, ease, mf, ngcf, lightgcn, sgl, simgcl, xsimgcl, graphda, graphaug, sasrec,
   votegcl-no-edges, votegcl-retriever-edges, votegcl-random-edges]
experiment:
  variants:
    votegcl without contrast: {model.cl_weight: 0}
    votegcl over ngcf: {model.backbone: ngcf}
    votegcl over xsimgcl: {model.backbone: xsimgcl}
