# The demo: every stage, at a size that a 135M model gets through on two cores.
out: runs/demo
data:
  interactions: sample
llm:
  engine: embedded
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  domain: books
retriever: {dim: 64}
model: {dim: 64}
augment: {quantile: 0.1, votes: 2, history: 6}
rerank: {users: 12, history: 5}
