import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MethodType
from typing import Any, TypeVar

from .. import _core
from .._core import Parameters, Tensor
from .._sets import Mismatch, StateDict, copy_state

M = TypeVar("M", bound="Module")


class _IsParameter(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value._is_parameter()


class Parameter(metaclass=_IsParameter):
    """Makes a tensor that a module trains when it is assigned to one of its attributes."""

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Tensor:  # type: ignore[misc]
        return _core._as_parameter(data, requires_grad)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of a model or a layer. It has no hooks, and any code may use its parameters."""

    training: bool
    forward: Callable[..., Any]
    # For each attribute that holds a tensor or None: "parameter", "buffer", or "passing" for a
    # buffer that is not stored.
    _kinds: dict[str, str]

    def __init__(self) -> None:
        vars(self).update(_kinds={}, training=True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        kinds = vars(self).get("_kinds")
        if kinds is None:
            if isinstance(value, Parameter | Module):
                raise AttributeError(f"call super().__init__() before assigning '{name}'")
        elif isinstance(value, Parameter):
            kinds[name] = "parameter"
        elif isinstance(value, Module):
            kinds.pop(name, None)
        elif name in kinds and value is not None:
            if kinds[name] == "parameter" or not isinstance(value, Tensor):
                raise TypeError(
                    f"'{name}' is a {kinds[name]}, and cannot become this {type(value).__name__}"
                )
        # What takes the place of a None comes last, as in PyTorch, and so in an optimizer.
        if isinstance(value, Module) and vars(self).get(name, value) is None:
            del vars(self)[name]
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._kinds.pop(name, None)

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        self._kinds[name] = "parameter"
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that moves with the module, but is not trained."""
        self._kinds[name] = "buffer" if persistent else "passing"
        vars(self)[name] = tensor

    def add_module(self, name: str, module: "Module | None") -> None:
        setattr(self, name, module)

    def get_submodule(self, target: str) -> "Module":
        """The module at a path such as "layers.0.mlp"."""
        found = functools.reduce(getattr, target.split(".") if target else [], self)
        if not isinstance(found, Module):
            raise AttributeError(f"'{target}' is not a module")
        return found

    def _children(self) -> list[tuple[str, "Module"]]:
        return [(name, one) for name, one in vars(self).items() if isinstance(one, Module)]

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        yield prefix, self
        for name, child in self._children():
            yield from child._walk(_joined(prefix, name))

    def _entries(self, *kinds: str, recurse: bool = True) -> list[tuple[str, Tensor]]:
        """A tied tensor comes under each of its names."""
        return [
            (_joined(prefix, name), tensor)
            for prefix, module in (self._walk() if recurse else [("", self)])
            for name, kind in module._kinds.items()
            if kind in kinds and (tensor := vars(module).get(name)) is not None
        ]

    def _state(self) -> Parameters:
        """What is stored, with all the names of a tied tensor."""
        return Parameters(
            self._entries("parameter", "buffer")
            + [pair for prefix, module in self._walk() for pair in module._other_names(prefix)]
        )

    def _other_names(self, prefix: str) -> list[tuple[str, Tensor]]:
        return []

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return _once(self._children())

    def children(self) -> Iterator["Module"]:
        return (one for _, one in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        return _once(self._walk())

    def modules(self) -> Iterator["Module"]:
        return (one for _, one in self.named_modules())

    def parameters(self, recurse: bool = True) -> Parameters:
        """The parameters, a tied one once. They keep their names, which `shard` groups them by."""
        found = Parameters(self._entries("parameter", recurse=recurse))
        vars(found)["_buffers"] = functools.partial(self.buffers, recurse)
        return found

    def buffers(self, recurse: bool = True) -> Parameters:
        return Parameters(self._entries("buffer", "passing", recurse=recurse))

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return iter(self.parameters(recurse).items())

    def named_buffers(self, *, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return iter(self.buffers(recurse).items())

    def state_dict(self, *, keep_vars: bool = False) -> StateDict:
        """What a checkpoint holds: the elements of the parameters and buffers, by name."""
        entries = self._entries("parameter", "buffer")
        shown = {id(one): one if keep_vars else one.detach() for _, one in entries}
        return StateDict(self._state(), [(name, shown[id(one)]) for name, one in entries])

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Mismatch:
        """Copies tensors, PyTorch's or NumPy's too, into the module. A meeting if sharded."""
        return copy_state(self._state(), state_dict, strict)

    def train(self: M, mode: bool = True) -> M:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        return self.train(False)

    def apply(self: M, fn: Callable[["Module"], object]) -> M:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        self.parameters().requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Makes every gradient None. A meeting if the parameters are sharded."""
        clear_gradients(self.parameters(), set_to_none)

    def to(
        self: M,
        *targets: _core.dtype | str,
        dtype: _core.dtype | None = None,
        device: str | None = None,
    ) -> M:
        """Converts the floating tensors, or moves all. It must precede sharding."""
        state = Parameters(self._entries("parameter", "buffer", "passing"))
        for target in (*targets, dtype, device):
            state._convert(*((target, None) if isinstance(target, _core.dtype) else (None, target)))
        return self

    def float(self: M) -> M:
        return self.to(_core.dtype.float32)

    def double(self: M) -> M:
        return self.to(_core.dtype.float64)

    def bfloat16(self: M) -> M:
        return self.to(_core.dtype.bfloat16)

    def cpu(self: M) -> M:
        return self.to("cpu")

    def cuda(self: M) -> M:
        return self.to("cuda")

    def __deepcopy__(self: M, memo: dict[int, Any]) -> M:
        # All at once, so that the copy of a sharded module has its units.
        for state in (self.parameters(), self.buffers()):
            new = Parameters([pair for pair in state.items() if id(pair[1]) not in memo])
            memo |= {
                id(old): _core._mark_like(one, old)
                for old, one in zip(new, new.clone(), strict=True)
            }
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"\n({name}): {one!r}" for name, one in self._children()).replace(
            "\n", "\n  "
        )
        return f"{type(self).__name__}({self.extra_repr()}{lines}{chr(10) if lines else ''})"


def _once(named: Iterable[tuple[str, Module]]) -> Iterator[tuple[str, Module]]:
    seen: dict[int, str] = {}
    return ((name, one) for name, one in named if seen.setdefault(id(one), name) is name)


def clear_gradients(parameters: Parameters, set_to_none: bool) -> None:
    if set_to_none:
        parameters.zero_grad()
    else:
        present = Parameters([pair for pair in parameters.items() if pair[1].grad is not None])
        present.set_grads(_core.zeros_like(present))


def with_parameters(module: M, parameters: Mapping[str, Tensor] | Parameters) -> M:
    """A copy of the module that uses these tensors in place of its own of the same names.

    They may have graphs, as MAML's adapted weights do. Ties are kept.
    """
    own = dict(module._entries("parameter", "buffer", "passing"))
    replacements = {}
    for name, tensor in parameters.items():
        if name not in own:
            raise _core.Error(
                f"with_parameters: the module has no '{name}'; use the names of named_parameters()"
            )
        if own[name].shape != tensor.shape:
            raise _core.Error(
                f"with_parameters: '{name}' has the shape {own[name].shape}, not {tensor.shape}"
            )
        replacements[id(own[name])] = tensor
    copies: dict[int, Any] = replacements | {id(one): copy.copy(one) for one in module.modules()}

    def swapped(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(swapped, value))
        if type(value) is dict:
            return {key: swapped(one) for key, one in value.items()}
        if isinstance(value, MethodType) and id(value.__self__) in copies:
            return MethodType(value.__func__, copies[id(value.__self__)])
        return copies.get(id(value), value)

    for one in module.modules():
        vars(copies[id(one)]).update(swapped(vars(one)))
    return copies[id(module)]
