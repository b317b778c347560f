extends: votegcl.yaml
out: runs/reproduce/votegcl-movielens
llm.domain: films
experiment.published:
  {mf: 0.0335, lightgcn: 0.0334, ngcf: 0.0308, graphaug: 0.0334, graphda: 0.0251, sgl: 0.0407, xsimgcl: 0.0398,
   votegcl: 0.0494, votegcl over ngcf: 0.0372, votegcl over xsimgcl: 0.0411, votegcl without contrast: 0.0382,
   votegcl-retriever-edges: 0.0201}
