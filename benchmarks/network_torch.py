"""The default ensemble for a normal response, written in PyTorch: the same layers, optimiser, batches and averaging."""

import math
import time
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

MEMBERS, BATCH, RATE, DECAY = 8, 128, 0.02, 0.025


class Networks(nn.Module):
    """Several members at once. Every tensor has a leading axis of members."""

    def __init__(self, count, columns):
        super().__init__()
        sizes, frequencies = [5 * columns, 64, 64, 64], (0.25 * 3.5 ** torch.arange(4)).repeat_interleave(columns)
        self.frequencies = nn.Parameter(frequencies * (0.5 + torch.rand(count, 1, 4 * columns)))
        self.phases = nn.Parameter(torch.rand(count, 1, 4 * columns))
        self.gains = nn.Parameter(torch.where(torch.arange(sizes[0]) < columns, 1, 0.1).repeat(count, 1, 1))
        self.hidden = nn.ParameterList(torch.randn(count, a, b) / a**0.5 for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(torch.rand(count, 1, size) - 0.5 for size in sizes[1:])
        self.output = nn.Parameter(torch.zeros(count, 64, 2))
        self.slopes = nn.Parameter(torch.zeros(count, columns, 1))
        self.intercepts = nn.Parameter(torch.zeros(count, 1, 2))

    def forward(self, x, ranks):
        waves = torch.sin(2 * math.pi * torch.addcmul(self.phases, ranks.repeat(1, 1, 4), self.frequencies))
        units = torch.cat([x, waves], dim=-1) * self.gains
        for weight, bias in zip(self.hidden, self.biases, strict=True):
            units = functional.silu(torch.baddbmm(bias, units, weight))
        mean, log_sigma = torch.baddbmm(self.intercepts, units, self.output).split(1, dim=-1)
        return torch.baddbmm(mean, x, self.slopes), log_sigma


@torch.no_grad()
def muon_step(weights, momenta, rate):
    for weight, momentum in zip(weights, momenta, strict=True):
        direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9)
        direction /= torch.linalg.matrix_norm(direction, keepdim=True) + 1e-20
        for _ in range(3):
            gram = direction @ direction.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            direction = torch.baddbmm(direction, polynomial, direction, beta=3.4445)
        weight.mul_(1 - rate * DECAY).sub_(direction, alpha=rate * 0.2 * max(weight.shape[1:]) ** 0.5)


def train_group(count, x, ranks, y, steps):
    networks = Networks(count, x.shape[1])
    weights, hidden = list(networks.parameters()), list(networks.hidden)
    groups = [
        {"params": [networks.slopes, networks.intercepts]},
        {"params": [networks.frequencies, networks.phases, networks.gains, networks.output, *networks.biases]},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.97), weight_decay=DECAY, fused=True)
    momenta, averages = [torch.zeros_like(w) for w in hidden], [w.detach().clone() for w in weights]
    for step, rows in enumerate(torch.randint(len(y), (steps, count, BATCH)), start=1):
        mean, log_sigma = networks(x[rows], ranks[rows])
        sigma = log_sigma.exp()
        emphasis = sigma.detach() / sigma.detach().mean(dim=1, keepdim=True)
        networks.zero_grad()
        ((emphasis * (((y[rows] - mean) / sigma) ** 2 / 2 + log_sigma)).sum() / BATCH).backward()
        rate = RATE * min(1, (1 - step / steps) / 0.7)
        warm_rate = rate * min(1, (step / steps / 0.15) ** 2)
        adam.param_groups[0]["lr"], adam.param_groups[1]["lr"] = rate, warm_rate
        adam.step()
        muon_step(hidden, momenta, warm_rate)
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, 1 / (1 + 0.1 * step))
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(averages), weights)
    return networks


def train_ensemble(train, test, steps, together, threads):
    """The seconds that training took, and the test log-likelihood a row. `together` members share each call."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)

    def tensors(table):
        scaled = (table - train.mean()) / train.std()
        ranks = [np.searchsorted(np.sort(train[name]), table[name]) / len(train) for name in table.columns[:-1]]
        parts = scaled.iloc[:, :-1].to_numpy(), 3.4 * (np.column_stack(ranks) - 0.5), scaled[["y"]].to_numpy()
        return [torch.tensor(np.ascontiguousarray(part), dtype=torch.float32) for part in parts]

    rows = tensors(train)
    train_group(together, *rows, steps=5)
    began = time.perf_counter()
    groups = [train_group(together, *rows, steps) for _ in range(MEMBERS // together)]
    seconds = time.perf_counter() - began
    x, ranks, y = (part.expand(together, -1, -1) for part in tensors(test))
    with torch.no_grad():
        members = [torch.distributions.Normal(mean, log.exp()) for mean, log in (group(x, ranks) for group in groups)]
        logs = torch.cat([member.log_prob(y) for member in members]).logsumexp(dim=0)
    return seconds, logs.mean().item() - math.log(MEMBERS * train["y"].std())
