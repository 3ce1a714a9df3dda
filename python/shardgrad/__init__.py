"""Autograd of any order, with sharding that follows the graph, in PyTorch's spelling.

with sg.World() as world:
    model = Model()
    sg.shard(model.parameters(), world)
    optimizer = sg.optim.AdamW(model.parameters(), lr=1e-3)
    loss(model, batch).backward()
    optimizer.step()
"""

from math import inf as inf, nan as nan, pi as pi

from . import (
    _methods as _methods,
    autograd as autograd,
    cuda as cuda,
    fft as fft,
    func as func,
    linalg as linalg,
    models as models,
    nn as nn,
    optim as optim,
    utils as utils,
)
from ._core import (
    Error as Error,
    Generator as Generator,
    OutOfMemory as OutOfMemory,
    Tensor as Tensor,
    __version__ as __version__,
    dtype as dtype,
)
from ._creation import *
from ._device import device as device
from ._dlpack import from_dlpack as from_dlpack, from_numpy as from_numpy
from ._files import load as load, save as save
from ._library import *
from ._modes import *
from ._spelling import *
from ._world import World as World, shard as shard
from .func import jvp as jvp
from .nn.module import with_parameters as with_parameters
from .utils.checkpoint import checkpoint as checkpoint

bool = dtype.bool
int64 = long = dtype.int64
bfloat16 = dtype.bfloat16
float32 = float = dtype.float32
float64 = double = dtype.float64
