#!/usr/bin/env python3
"""Times two workloads of shardgrad_bench from Python, in the same way, and prints one JSON line."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import shardgrad as sg

WARM_UP_STEPS = 2
Workload = tuple[Any, Callable[[], Any], Callable[[Any], Any]]


def mlp_penalty() -> Workload:
    nn = sg.nn
    model = nn.Sequential(
        nn.Linear(10, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 1)
    )

    def loss(x: Any) -> Any:
        y = model(x)
        (slope,) = sg.autograd.grad(y.sum(), x, create_graph=True)
        return y.square().mean() + slope.norm(dim=1).mean()

    return model, lambda: sg.randn(32, 10, requires_grad=True), loss


def gpt2() -> Workload:
    model = sg.models.CausalLM.from_config('{"model_type": "gpt2"}', dropout=0)
    return (
        model,
        lambda: sg.randint(model.config.vocab_size, (2, 129)),
        lambda ids: model.loss(ids, ids),
    )


def main() -> None:
    workloads = {"mlp-penalty": mlp_penalty, "gpt2": gpt2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    with sg.World(device="cpu") as world:
        model, draw_batch, loss = workloads[arguments.workload]()
        sg.shard(model.parameters(), world)
        optimizer = sg.optim.AdamW(model.parameters(), lr=1e-4)
        times = []
        for _ in range(WARM_UP_STEPS + arguments.steps):
            batch, start = draw_batch(), time.perf_counter()
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
            times.append(1000 * (time.perf_counter() - start))
        if world.rank == 0:
            print(json.dumps({"step_ms": statistics.median(times[WARM_UP_STEPS:])}))


if __name__ == "__main__":
    main()
