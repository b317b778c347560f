# The default pipeline on MovieLens. The data is downloaded and checked against its checksum.
# For a local copy, zipped or not: recray run jobs/movielens.yaml data.interactions=path/to/ml-latest-small
out: runs/movielens
data:
  interactions: ml-latest-small
llm:
  domain: films
