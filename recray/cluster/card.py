"""Prints, as JSON, the GiB of memory of each GPU that torch sees:  python card.py

It is a program of its own so that no process which lives on has initialised CUDA without booking a GPU.
"""

import json

if __name__ == "__main__":
    import torch

    cards = [torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())]
    print(json.dumps([card.total_memory / 2**30 for card in cards]))
