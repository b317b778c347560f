# The demo: every stage, at a size that a 135M model gets through on two cores.
out: runs/demo
data:
  interactions: sample
  split: last
llm:
  engine: embedded
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  domain: books
  verdict_seeds: 2
retriever: {dim: 64}
model: {dim: 64}
augment: {ballot: likelihood, history: 5}
rerank: {ballot: likelihood, top: 10, users: 48, history: 5}
