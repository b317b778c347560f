# VoteGCL's studies of lambda, quantile, vote count, K, p, retriever and examples. They need an LLM.
extends: ../movielens.yaml
out: runs/reproduce/voting
data.split: last
llm.audition: false
llm.verdict_seeds: 1
ranker.name: none
rerank.alpha: 0
augment: {votes: 8, ballot: token, early_stop: false}
baselines: [votegcl-no-edges, votegcl-retriever-edges, votegcl-random-edges]
experiment:
  published: {votegcl: 0.0494, quantile 0.5: 0.0482, quantile 1: 0.0503, top 2: 0.0448, top 3: 0.0439, sgl retriever: 0.0512, xsimgcl retriever: 0.0495}
  variants:
    lambda 0.01: {model.cl_weight: 0.01}
    lambda 0.2: {model.cl_weight: 0.2}
    quantile 0.5: {augment.quantile: 0.5}
    quantile 1: {augment.quantile: 1}
    1 vote: {augment.votes: 1}
    4 votes: {augment.votes: 4}
    16 votes: {augment.votes: 16}
    5 candidates: {augment.candidates: 5}
    20 candidates: {augment.candidates: 20}
    top 2: {augment.top: 2}
    top 3: {augment.top: 3}
    sgl retriever: {retriever.name: sgl}
    xsimgcl retriever: {retriever.name: xsimgcl}
    zero-shot: {augment.few_shot: false}
