"""The library's own modules, as modules of Python."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _core
from ._core import Parameters, Tensor
from .nn.module import Module

L = TypeVar("L", bound="Layer")


def _refuse_part(name: str) -> None:
    raise _core.Error(
        f"'{name}' belongs to one of the library's modules, which runs as a whole: only its "
        "tensors can be replaced"
    )


class Part(Module):
    """Holds the tensors of a part of one of the library's modules."""

    def __setattr__(self, name: str, value: Any) -> None:
        if callable(value):
            _refuse_part(name)
        super().__setattr__(name, value)

    def __getitem__(self, index: int) -> Module:
        return [child for name, child in self._children() if name.isdigit()][index]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise _core.Error("a part of one of the library's modules runs only within the whole")

    def train(self, mode: bool = True) -> "Part":
        raise _core.Error("a part of one of the library's modules has the mode of the whole")


@dataclass(frozen=True)
class Binding:
    """One of the library's modules, and the attributes that it was made for. Copies share it."""

    core: Any
    tensors: tuple[str, ...]
    """The names, before those of "training" and of the settings that cannot change."""
    read: Callable[[Module], tuple[Any, ...]]
    values: tuple[Any, ...]

    def __deepcopy__(self, memo: object) -> "Binding":
        return self


class Layer(Module):
    """Its tensors are attributes like any module's. A call follows any that were replaced."""

    _slots: tuple[str, ...] = ()
    _settings: tuple[str, ...]
    _binding: Binding

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Part):
            _refuse_part(name)
        super().__setattr__(name, value)

    @classmethod
    def _around(cls: type[L], core: Any) -> L:
        layer = cls.__new__(cls)
        Module.__init__(layer)
        layer._settings = ()
        layer._mirror(core)
        return layer

    def _build(
        self, kind: Any, settings: dict[str, Any], device: str | None, dtype: _core.dtype | None
    ) -> None:
        Module.__init__(self)
        core = kind(**settings)
        core.state_dict()._convert(dtype, device)
        # A tensor that is left out is None, and must stay so.
        kept = settings | dict.fromkeys(self._slots)
        vars(self).update(kept)
        self._settings = tuple(name for name in kept if not core.state_dict().contains(name))
        self._mirror(core)

    def _mirror(self, core: Any) -> None:
        for kind, tensors in [("parameter", core.parameters()), ("buffer", core.buffers())]:
            for name, tensor in tensors.items():
                *path, last = name.split(".")
                owner: Module = self
                for step in path:
                    owner = vars(owner).setdefault(step, Part())
                owner._kinds[last], vars(owner)[last] = kind, tensor
        self.training = core.is_training()
        names = tuple(core.state_dict().keys())
        read = operator.attrgetter(*names, "training", *self._settings, "_settings")
        self._binding = Binding(core, names, read, read(self))

    def _current(self) -> Any:
        """The library's module for the attributes as they are now."""
        old = self._binding
        now = old.read(self)
        if all(map(operator.is_, now, old.values)):
            return old.core
        count = len(old.tensors)
        for name, value, first in zip(
            self._settings, now[count + 1 :], old.values[count + 1 :], strict=False
        ):
            if isinstance(value, Tensor) or value != first:
                raise _core.Error(
                    f"{type(self).__name__}: '{name}' cannot change; make a new layer"
                )
        core = old.core._copy()
        core._rebind(old.core.state_dict().with_tensors(now[:count]))
        core.train(self.training)
        self._binding = Binding(core, old.tensors, old.read, now)
        return core

    def _change(self, change: Callable[[Any], None]) -> None:
        core = self._current()._copy()
        change(core)
        for name in {name.partition(".")[0] for name in self._binding.tensors}:
            delattr(self, name)
        self._mirror(core)

    @property
    def _core(self) -> Any:
        return self._binding.core

    def _other_names(self, prefix: str) -> list[tuple[str, Tensor]]:
        state: Parameters = self._current().state_dict()
        return [
            (f"{prefix}.{later}".removeprefix("."), state[first])
            for later, first in state._aliases()
        ]

    def train(self: L, mode: bool = True) -> L:
        self.training = mode
        for child in self.children():
            if not isinstance(child, Part):
                child.train(mode)
        return self

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._settings)
