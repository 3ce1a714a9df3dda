from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from . import _core, _modes
from ._core import Parameters, Tensor
from ._sets import StateDict, Tensors, as_parameters, copy_state
from .nn.module import clear_gradients

Trained: TypeAlias = Tensors | Iterable[dict[str, Any]]

# Options of PyTorch's optimizers that change their result. A group's other keys are the user's own.
OPTIONS = {
    "amsgrad",
    "betas",
    "centered",
    "dampening",
    "eps",
    "maximize",
    "momentum",
    "nesterov",
    "weight_decay",
}


class Group(dict[str, Any]):
    """A group's parameters and options. Only its "lr" can change."""

    def __init__(self, core: Any, number: int, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self._core, self._number, self._fixed = core, number, {*entries, *OPTIONS} - {"lr"}

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._fixed or (key == "lr" and not hasattr(self._core, "set_lr")):
            raise _core.Error(f"an optimizer's '{key}' cannot change; make a new one")
        if key == "lr":
            self._core.set_lr(self._number, value)
        super().__setitem__(key, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __ior__(self, other: Any) -> "Group":  # type: ignore[misc,override]
        self.update(other)
        return self


class Optimizer:
    """The base of the optimizers. Their state is sharded as the parameters are."""

    defaults: dict[str, Any]
    param_groups: list[Group]

    def _build(self, kind: Any, params: Trained, defaults: dict[str, Any]) -> None:
        given: Any = params if isinstance(params, Parameters | Tensor | Mapping) else list(params)
        groups = (
            given
            if isinstance(given, list) and given and isinstance(given[0], dict)
            else [{"params": given}]
        )
        self._kind, self.defaults, self.param_groups = kind, defaults, []
        self._all = Parameters()
        for group in groups:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds the "params" of this dict, with any options of their own."""
        parameters = as_parameters(param_group["params"])
        options = {name: param_group.get(name, usual) for name, usual in self.defaults.items()}
        others = {
            name: one for name, one in param_group.items() if name not in (*options, "params")
        }
        if lacking := [name for name in OPTIONS & others.keys() if others.pop(name)]:
            raise TypeError(f"{type(self).__name__} has no option {lacking[0]!r}")
        if not self.param_groups:
            self._core = self._kind(parameters, **options)
        elif hasattr(self._core, "add_param_group"):
            self._core.add_param_group(parameters, **options)
        else:
            raise _core.Error(f"{type(self).__name__} takes only one group of parameters")
        self._all.add(str(len(self.param_groups)), parameters)
        entries = options | {"params": tuple(parameters)}
        self.param_groups.append(Group(self._core, len(self.param_groups), entries))
        self.param_groups[-1].update(others)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient, or raises and updates none."""
        if isinstance(self._core, _core.optim.LBFGS):
            if closure is None:
                raise TypeError("LBFGS.step needs a closure that gives the loss")
            return self._core.step(closure)
        loss = _modes.enable_grad()(closure)() if closure else None
        self._core.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Makes every gradient None."""
        clear_gradients(self._all, set_to_none)

    def unroll(
        self,
        steps: int,
        loss: Callable[[Parameters, int], Tensor],
        hyperparameters: Mapping[str, Tensor] | None = None,
    ) -> Parameters:
        """The parameters after so many steps on `loss(parameters, step)`, with a graph.

        Neither the parameters nor the state change. Each of the hyperparameters, such as "lr",
        takes the place of that option.
        """
        return self._core.unroll(steps, loss, list((hyperparameters or {}).items()))

    def state_dict(self) -> StateDict:
        """The optimizer's own tensors by name, and in "param_groups" the learning rates."""
        state = StateDict(self._core.state_dict())
        state["param_groups"] = [{"lr": float(group["lr"])} for group in self.param_groups]
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies the tensors and the learning rates of an earlier `state_dict`."""
        if isinstance(self._core, _core.optim.LBFGS):
            raise _core.Error(
                "LBFGS has a history of any length; use load(optimizer.state_dict(), path)"
            )
        tensors = dict(state_dict)
        groups = tensors.pop("param_groups", self.param_groups)
        if len(groups) != len(self.param_groups):
            raise _core.Error(
                f"load_state_dict: it has {len(groups)} groups, not {len(self.param_groups)}"
            )
        copy_state(self._core.state_dict(), tensors, strict=True)
        for group, saved in zip(self.param_groups, groups, strict=True):
            group["lr"] = saved["lr"]
