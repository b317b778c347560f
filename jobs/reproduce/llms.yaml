# Several LLMs in both papers' roles: each one votes on the edges, and reranks with an alpha of its own.
extends: ../movielens.yaml
out: runs/reproduce/llms
data.split: last
llm: {engine: vllm, model: Qwen/Qwen2.5-1.5B-Instruct, audition: false, verdict_seeds: 1}
rerank.compare: [[model, plain]]
baselines: [votegcl-no-edges]
experiment:
  seeds: [0]
  reference: irl
  variants:
    joined, 7B: {llm.model: Qwen/Qwen2.5-7B-Instruct}
    joined, 14B: {llm.model: Qwen/Qwen2.5-14B-Instruct}
    votegcl, 7B: {llm.model: Qwen/Qwen2.5-7B-Instruct, ranker.name: none, rerank.alpha: 0}
    votegcl, 14B: {llm.model: Qwen/Qwen2.5-14B-Instruct, ranker.name: none, rerank.alpha: 0}
