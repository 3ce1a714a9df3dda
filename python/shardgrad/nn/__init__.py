"""Modules, and their parameters."""

from .._layers import *
from . import functional as functional, init as init, module as module, utils as utils
from .applied import *
from .containers import *
from .module import Module as Module, Parameter as Parameter
from .sequences import GRU as GRU, LSTM as LSTM, MultiheadAttention as MultiheadAttention
