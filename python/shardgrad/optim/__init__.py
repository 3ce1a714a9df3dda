"""Optimizers, whose state is sharded as the parameters are. Their calls are then meetings."""

from .._core.optim import (
    cosine_schedule as cosine_schedule,
    exponential_schedule as exponential_schedule,
    inverse_sqrt_schedule as inverse_sqrt_schedule,
    linear_schedule as linear_schedule,
    step_schedule as step_schedule,
)
from .._optimizer import Optimizer as Optimizer
from .._optimizers import *
from . import lr_scheduler as lr_scheduler
