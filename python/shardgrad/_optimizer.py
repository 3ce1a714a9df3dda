from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from . import _core, _modes
from ._core import Parameters, Tensor
from ._sets import StateDict, Tensors, as_parameters, copy_state
from .nn.module import clear_gradients

Trained: TypeAlias = Tensors | Iterable[dict[str, Any]]


class Group(dict[str, Any]):
    """A group's parameters and options. Only its "lr" can change."""

    def __init__(self, core: Any, number: int, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self._core, self._number, self._fixed = core, number, set(entries) - {"lr"}

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._fixed or (key == "lr" and not hasattr(self._core, "set_lr")):
            raise _core.Error(f"an optimizer's '{key}' cannot change; make a new one")
        if key == "lr":
            self._core.set_lr(self._number, value)
        super().__setitem__(key, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value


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
        if not self.param_groups:
            self._core = self._kind(parameters, **options)
        elif hasattr(self._core, "add_param_group"):
            self._core.add_param_group(parameters, **options)
        else:
            raise _core.Error(f"{type(self).__name__} takes only one group of parameters")
        self._all.add(str(len(self.param_groups)), parameters)
        entries = options | {"params": parameters.tensors()}
        self.param_groups.append(Group(self._core, len(self.param_groups), entries))
        for name in param_group.keys() - entries.keys():
            self.param_groups[-1][name] = param_group[name]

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
        """The optimizer's own tensors by name, without its options."""
        return StateDict(self._core.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies the tensors of an earlier `state_dict`."""
        if isinstance(self._core, _core.optim.LBFGS):
            raise _core.Error(
                "LBFGS has a history of any length; use load(optimizer.state_dict(), path)"
            )
        copy_state(self._core.state_dict(), state_dict, strict=True)
