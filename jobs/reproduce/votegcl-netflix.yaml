extends: votegcl.yaml
out: runs/reproduce/votegcl-netflix
data.interactions: netflix # the folder of the authors' split
experiment.published:
  {lightgcn: 0.0221, votegcl: 0.0351, votegcl without contrast: 0.0245, votegcl-retriever-edges: 0.0115}
