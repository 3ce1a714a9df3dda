import copy
import os

import shardgrad as sg
from shardgrad import nn


def network():
    return nn.Sequential(nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 1))


def test_ranks_may_diverge_offload_and_copy_their_model(world, tmp_path):
    model, plain = network(), network()
    sg.shard(model.parameters(), world, unit_bytes=0, offload=tmp_path)
    model.load_state_dict({name: one.cpu().numpy() for name, one in plain.state_dict().items()})
    average = copy.deepcopy(model)
    assert average[0].weight.is_sharded and world.stats().offloaded_bytes > 0

    x = sg.ones(2, 3)
    if world.rank == 0:
        model(x).sum().backward()
    sg.optim.SGD(model.parameters(), lr=world.size).step()
    stepped = plain.parameters() - sg.autograd.grad(plain(x).sum(), plain.parameters())
    assert sg.allclose(model(x), sg.with_parameters(plain, stepped)(x))
    assert sg.equal(average(x), plain(x))
    world.barrier()


def test_a_world_or_a_team_shares_a_batch_or_a_sequence(world):
    whole = sg.randn(1, 2, 6, 4, generator=sg.Generator().manual_seed(1))
    team = world.team(world.size)
    own = team.share(whole, 2)
    attention = nn.functional.scaled_dot_product_attention
    assert sg.allclose(
        attention(own, own, own, is_causal=True, across=team),
        team.share(attention(whole, whole, whole, is_causal=True), 2),
    )
    assert sg.allclose(
        nn.BatchNorm2d(2, across=world)(own), team.share(nn.BatchNorm2d(2)(whole), 2)
    )
    assert world.all_reduce(sg.tensor(world.rank), "max") == world.size - 1


def test_the_ranks_share_random_buffers_and_save_a_part_of_a_state(world):
    model = network()
    model.register_buffer("features", sg.randn(1, 5))
    sg.shard(model.parameters(), world)
    assert sg.equal(model.features, world.broadcast(model.features))

    state = model.state_dict()
    before = copy.deepcopy(state)
    path = os.environ["SHARDGRAD_FOUNDING"] + ".biases"
    sg.save({name: one for name, one in state.items() if "bias" in name}, path)
    assert sg.equal(sg.load(path)["0.bias"], model[0].bias)
    state["0.bias"].mul_(2)
    assert sg.equal(model[0].bias, 2 * before["0.bias"])
    model.load_state_dict(before)
    assert sg.equal(model[0].bias, before["0.bias"])
    world.barrier()
