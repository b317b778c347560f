# For `train.runtime_env`: a CUDA build of DGL with its matching torch, on the Train workers only.
# vLLM needs a newer torch, and keeps the node's own. Without this, a GPU trains on torch's CSR kernel.
pip:
  packages:
    - --find-links https://data.dgl.ai/wheels/torch-2.4/cu124/repo.html
    - dgl==2.4.0+cu124
    - torch==2.4.0
  pip_check: false
