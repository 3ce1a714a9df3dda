"""Whole programs: how they end, and what they leave behind."""

import pytest

TRAINING = """
import shardgrad as sg

def train(world):
    model = sg.nn.Linear(4, 4)
    sg.shard(model.parameters(), world)
    optimizer = sg.optim.SGD(model.parameters())
    for step in range(5):
        if (world.rank, step) == (1, 2):
            raise ValueError("the data ran out")
        model(sg.ones(4)).sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize("ending", ["with sg.World() as world: train(world)", "train(sg.World())"])
def test_an_exception_on_one_rank_ends_the_job_with_its_traceback(python, ending):
    job = python("-c", TRAINING + ending, ranks=2)
    assert job.returncode != 0
    assert "in train" in job.stderr and "ValueError: the data ran out" in job.stderr


def test_it_is_told_even_if_the_other_ranks_never_come(python):
    program = """
import time, shardgrad as sg
with sg.World(timeout_seconds=3) as world:
    time.sleep(1000) if world.rank == 0 else 1 / 0
"""
    job = python("-c", program, ranks=2)
    assert (
        job.returncode != 0
        and "ZeroDivisionError" in job.stderr
        and "rank 0: does not answer" in job.stderr
    )


def test_a_world_needs_no_mpirun_and_refuses_use_after_its_end(python):
    program = """
import pytest, shardgrad as sg
with sg.World() as world:
    assert (world.rank, world.size) == (0, 1)
    model = sg.nn.Linear(2, 2)
    sg.shard(model.parameters(), world)
    with pytest.raises(sg.Error, match="inside one of its own calls"):
        world.together(world.close)
for late in (world.barrier, lambda: model(sg.ones(2))):
    with pytest.raises(sg.Error, match="World has ended"):
        late()
kept = sg.World(), sg.checkpoint(sg.nn.Linear(2, 2), sg.ones(2)), sg.ones(2).numpy()
"""
    job = python("-c", program)
    assert (job.returncode, job.stderr) == (0, "")


def test_a_world_takes_a_communicator_of_mpi4py(python, optional):
    optional("mpi4py")
    program = """
from mpi4py import MPI
import shardgrad as sg
rank = MPI.COMM_WORLD.rank
world = sg.World(MPI.COMM_WORLD.Split(rank // 2))
assert world.all_reduce(sg.tensor(rank)).item() == (1 if rank < 2 else 2)
"""
    job = python("-c", program, ranks=3)
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.parametrize(
    "call",
    [
        "model.generate([1], max_new_tokens=10**9, eos_token_ids=[], forget_oldest=True)",
        "sg.jacobian(lambda x: x.expand(10**6).sin(), sg.ones(()))",
    ],
    ids=["generating", "differentiating"],
)
def test_ctrl_c_interrupts_a_long_call_while_other_threads_run(python, fixtures, call):
    program = f"""
import os, signal, threading, shardgrad as sg
signal.signal(signal.SIGINT, signal.default_int_handler)
model = sg.models.CausalLM.from_pretrained({str(fixtures / "gpt2")!r})
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    {call}
except KeyboardInterrupt:
    print("interrupted", model(sg.tensor([[1]])).ndim)
"""
    assert python("-c", program).stdout == "interrupted 3\n"


def test_ten_thousand_steps_leak_nothing(python):
    program = """
import gc, resource, sys, shardgrad as sg

class Twice(sg.autograd.Function):
    trust_backward = True
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, g: 2 * g)

gc.disable()
with sg.World() as world:
    model = sg.nn.Sequential(sg.nn.Linear(4, 8), sg.nn.Tanh(), sg.nn.Linear(8, 1))
    sg.shard(model.parameters(), world)
    optimizer = sg.optim.AdamW(model.parameters())
    sizes = []
    for step in range(11_001):
        x = sg.tensor(sg.randn(3, 4).numpy(), requires_grad=True)
        x.detach().__dlpack__()
        (slope,) = sg.autograd.grad(Twice.apply(sg.checkpoint(model, x))[:, 0].sum(), x, create_graph=True)
        optimizer.zero_grad()
        slope.square().mean().backward()
        optimizer.step()
        if step % 10_000 == 1000:
            sizes.append((sg.memory_stats().allocated_bytes, sys.getallocatedblocks(), resource.getrusage(0).ru_maxrss))
    tensors, objects, kibibytes = (after - before for before, after in zip(*sizes))
    assert tensors == 0 and objects < 100 and kibibytes < 256, sizes
"""
    job = python("-c", program, ranks=2)
    assert (job.returncode, job.stderr) == (0, "")
