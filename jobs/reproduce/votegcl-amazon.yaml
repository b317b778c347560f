extends: votegcl.yaml
out: runs/reproduce/votegcl-amazon
data.interactions: amazon-scientific # the folder of the authors' split
llm.domain: products
experiment.published:
  {mf: 0.0850, lightgcn: 0.0806, ngcf: 0.0648, graphaug: 0.0646, graphda: 0.0758, sgl: 0.0911, xsimgcl: 0.0896,
   votegcl: 0.0993, votegcl over ngcf: 0.1008, votegcl over xsimgcl: 0.0936}
