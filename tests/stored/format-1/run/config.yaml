# Written by recray: every setting of this run.
out: .
store: null
seed: 0
data:
  interactions: log.csv
  items: items.csv
  tags: null
  test: null
  columns:
    user: null
    item: null
    time: null
    rating: null
  item_columns:
    id: null
    title: null
    categories: null
  tag_columns:
    item: null
    tag: null
    user: null
    time: null
  category_flags: []
  day_first: null
  min_rating: null
  min_user_events: 1
  min_item_events: 1
  repeats: keep
  test_from: null
  valid_from: null
  synthetic: false
retriever:
  name: lightgcn
  backbone: lightgcn
  dim: 8
  layers: 2
  epochs: 4
  batch_size: null
  learning_rate: 0.01
  smoothing: 0
  l2: 0.003
  patience: 8
  eval_every: 4
  choose_at: null
  cl_weight: 0.0
  temperature: 0.2
  contrast_block: 128
  noise: 0.0
  dropout: 0.0
  served_graph: augmented
  readout: mean
  max_length: 200
augment:
  votes: 2
  quantile: 0.25
  candidates: 4
  top: 1
  edges: null
  ballot: token
  few_shot: false
  candidate_categories: false
  history: 3
  temperature: 0.8
  early_stop: true
  template: null
model:
  name: votegcl
  backbone: lightgcn
  dim: 8
  layers: 2
  epochs: 4
  batch_size: null
  learning_rate: 0.01
  smoothing: 6
  l2: 0.003
  patience: 8
  eval_every: 4
  choose_at: null
  cl_weight: 0.1
  temperature: 0.2
  contrast_block: 128
  noise: 0.0
  dropout: 0.0
  served_graph: augmented
  readout: mean
  max_length: 200
ranker:
  shortlist: 20
  community: 50
  min_tag_count: 3
  ease_l2: null
  name: irl
  members:
  - sasrec
  targets: 30
  max_examples: 16000
  tail_bonus: 0.5
  hidden: 4
  ensemble: 1
  epochs: 12
rerank:
  alpha: 0.5
  top: 5
  users: 4
  shortlist: model
  prompt: persona
  fusion: rank
  ballot: token
  history: 10
  template: null
  compare: []
profiles:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  limit: null
  tokens: 96
  factors:
  - genre or kind
  - style
  - period
  - audience
llm:
  engine: auto
  model: null
  url:
  - http://127.0.0.1:8765/v1
  key_env: RECRAY_API_KEY
  domain: items
  context: null
  max_requests: null
  max_tokens: null
  concurrency: 64
  timeout: 600.0
  retries: 5
  replicas: null
  tensor_parallel: 1
  command: []
  arguments: []
  start_timeout: 1800.0
train:
  workers: 1
  device: auto
  kernel: auto
  runtime_env: null
evaluation:
  protocol: full
  negatives: 99
  unknown_items: drop
  max_users: 20000
baselines: []
refit: true
