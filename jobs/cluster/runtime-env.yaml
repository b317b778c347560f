# For `ray job submit --runtime-env`, on nodes that have recray's dependencies. Submit from the checkout.
working_dir: .
excludes: [.venv, runs, tests, docs]
env_vars:
  VLLM_NO_USAGE_STATS: "1"
