"""Learning rates that follow the step's number."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from .._optimizer import Optimizer


class LambdaLR:
    """Makes each group's learning rate `lr_lambda(step)` times its first."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.optimizer, self._factor = optimizer, lr_lambda
        if any("initial_lr" in group for group in optimizer.param_groups):
            raise ValueError(
                "this optimizer has a scheduler; write the product of both as one LambdaLR"
            )
        self.base_lrs = [
            group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups
        ]
        self._move_to(0)

    def _rate(self, first: float) -> float:
        return first * self._factor(self.last_epoch)

    def step(self) -> None:
        self._move_to(self.last_epoch + 1)

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.base_lrs = list(state_dict["base_lrs"])
        self._move_to(state_dict["last_epoch"])

    def _move_to(self, step: int) -> None:
        self.last_epoch = step
        for group, first in zip(self.optimizer.param_groups, self.base_lrs, strict=False):
            group["lr"] = self._rate(first)


class _Following(LambdaLR):
    """Goes on from a rate that was set by hand."""

    def step(self) -> None:
        for i, (rate, first) in enumerate(zip(self.get_last_lr(), self.base_lrs, strict=False)):
            if rate != self._rate(first) != self._rate(0):
                self.base_lrs[i] = (rate - self._rate(0)) / self._factor(self.last_epoch)
        super().step()


class MultiStepLR(_Following):
    """Multiplies the rates by `gamma` at each of these steps."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        steps = list(milestones)
        super().__init__(optimizer, lambda step: gamma ** sum(step >= one for one in steps))


class StepLR(_Following):
    """Multiplies the rates by `gamma` after every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, lambda step: gamma ** (step // step_size))


class ExponentialLR(_Following):
    """Multiplies the rates by `gamma` after every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, lambda step: gamma**step)


class CosineAnnealingLR(_Following):
    """Lowers the rates along half a cosine, to `eta_min` at the step `T_max`."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0) -> None:
        self.eta_min = eta_min
        super().__init__(optimizer, lambda step: (1 + math.cos(math.pi * step / T_max)) / 2)

    def _rate(self, first: float) -> float:
        return self.eta_min + super()._rate(first - self.eta_min)
