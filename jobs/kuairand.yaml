# GraphRAG-IRL on KuaiRand-Pure: clicks from the standard logs, and the videos' tags as categories.
extends: graphrag-irl.yaml
out: runs/kuairand
data: {interactions: kuairand-pure, min_rating: 1}
llm.domain: short videos
