"""Slow, obvious versions of the maths, with none of the product's code."""

import torch
from torch.nn import functional


def normalised(adjacency):
    scale = adjacency.sum(1).clamp(min=1).rsqrt()
    return scale[:, None] * adjacency * scale


def dense_operator(pairs):
    users = pairs.shape[0]
    adjacency = torch.zeros(sum(pairs.shape), sum(pairs.shape))
    adjacency[:users, users:] = torch.tensor(pairs.toarray())
    return normalised(adjacency + adjacency.T)


def plain_info_nce(first, second, temperature, block=10**9):
    count, total = -(-len(first) // block), 0
    for start in range(count):
        logits = functional.normalize(first[start::count]) @ functional.normalize(second[start::count]).T / temperature
        total = total + functional.cross_entropy(logits, torch.arange(len(logits)), reduction="sum")
    return total / len(first)


def same(found, expected, *inputs):
    """Equal values, and equal gradients for each input."""
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    weights = torch.rand_like(expected) + 0.5
    grads = (torch.autograd.grad(value, inputs, weights, retain_graph=True) for value in (found, expected))
    for got, wanted in zip(*grads, strict=True):
        torch.testing.assert_close(got, wanted, atol=2e-5 + 1e-4 * wanted.abs().max().item(), rtol=1e-3)
