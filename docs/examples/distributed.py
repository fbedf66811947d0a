"""Splits a ragged batch across the ranks of torch.distributed, by its modelled cost.

    torchrun --nproc-per-node 2 distributed.py

A sequence costs a part that grows with its length, and attention's part, which grows with the
square. Equal numbers of sequences or of tokens would therefore leave some ranks waiting.
"""

import heapq

import numpy as np
import torch
import torch.distributed as dist

import braid

WIDTH, HEADS = 64, 4


def block(x: braid.Tensor, qkv: braid.Tensor, up: braid.Tensor, down: braid.Tensor) -> braid.Tensor:
    """Attention and an MLP, for one sequence."""
    q, k, v = ((x @ qkv[part]).reshape(x.shape[0], HEADS, -1).swapaxes(0, 1) for part in range(3))
    x = x + braid.attention(q, k, v).swapaxes(0, 1).reshape(x.shape)
    return x + braid.mlp(x, up, down)


def model_costs(function: braid.Function, lengths: list[int]) -> list[float]:
    """Seconds for each sequence: a parabola through zero and the plans of two lengths."""
    probes = np.array([128, 1024])
    seconds = [function.compile(torch.empty(n, WIDTH)).plan.seconds for n in probes]
    linear, square = np.linalg.solve(np.stack([probes, probes**2], 1), seconds).clip(0)
    return [float(linear * n + square * n * n) for n in lengths]


def assign(costs: list[float], ranks: int) -> list[list[int]]:
    """Gives the dearest sequence that is left to the rank with the least work so far."""
    shares: list[list[int]] = [[] for _ in range(ranks)]
    loads = [(0.0, rank) for rank in range(ranks)]
    for number in sorted(range(len(costs)), key=lambda i: -costs[i]):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + costs[number], rank))
        shares[rank].append(number)
    return shares


def run_ragged(function: braid.Function, rows: torch.Tensor, lengths: list[int]) -> torch.Tensor:
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    return function(braid.Ragged(rows, offsets)).values


def run_everywhere(function: braid.Function, sequences: list[torch.Tensor]) -> list[torch.Tensor]:
    """Every rank calls this. Rank 0 brings the sequences, and gets their results in order."""
    if dist.get_rank() != 0:
        dist.scatter_object_list(received := [[0]])
        dist.recv(rows := torch.empty(sum(received[0]), WIDTH), src=0)
        dist.send(run_ragged(function, rows, received[0]), dst=0)
        return []

    costs = model_costs(function, [len(x) for x in sequences])
    shares = assign(costs, dist.get_world_size())
    lengths = [[len(sequences[i]) for i in share] for share in shares]
    for rank, share in enumerate(shares):
        tokens, cost = sum(lengths[rank]), 1e3 * sum(costs[i] for i in share)
        print(f"rank {rank}: {len(share)} sequences, {tokens} tokens, {cost:.2f} ms")
    dist.scatter_object_list([None], lengths)
    parts = [torch.cat([torch.empty(0, WIDTH), *(sequences[i] for i in x)]) for x in shares]
    for rank in range(1, len(parts)):
        dist.send(parts[rank], dst=rank)
    parts[0] = run_ragged(function, parts[0], lengths[0])
    results: dict[int, torch.Tensor] = {}
    for rank, share in enumerate(shares):
        if rank:
            dist.recv(parts[rank], src=rank)
        results.update(zip(share, parts[rank].split(lengths[rank]), strict=True))
    return [results[i] for i in range(len(sequences))]


def reference(
    x: torch.Tensor, qkv: torch.Tensor, up: torch.Tensor, down: torch.Tensor
) -> torch.Tensor:
    q, k, v = (x @ qkv).unflatten(-1, (HEADS, -1)).transpose(1, 2)
    x = x + torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
    return x + torch.nn.functional.gelu(x @ up) @ down


def main() -> None:
    dist.init_process_group("gloo")
    # The same seed gives each rank the same weights.
    torch.manual_seed(0)
    shapes = {"qkv": (3, WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = {name: torch.randn(shape) / shape[-2] ** 0.5 for name, shape in shapes.items()}
    function = braid.jit(block, threads=torch.get_num_threads()).bind(**weights)

    lengths = [1000, 0, *torch.randint(1, 200, (60,)).tolist()] if dist.get_rank() == 0 else []
    sequences = [torch.randn(length, WIDTH) for length in lengths]
    for x, result in zip(sequences, run_everywhere(function, sequences), strict=True):
        torch.testing.assert_close(result, reference(x, **weights), atol=1e-4, rtol=1e-4)
    if sequences:
        print(f"all {len(sequences)} results match PyTorch")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
