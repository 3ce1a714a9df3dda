"""The methods of a tensor that are PyTorch's spelling of others. Importing this adds them."""

import builtins
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _core, _creation, _dlpack, _indexing, _spelling, _writes
from ._core import Parameters, Tensor, dtype
from ._creation import Size, gathered


class Methods:
    @property
    def grad(self: Any) -> Tensor | None:
        """What `backward` has summed so far. For a sharded parameter it is the ranks' mean."""
        return self._grad()

    @grad.setter
    def grad(self: Any, gradient: Tensor | None) -> None:
        if gradient is None:
            Parameters([("grad", self)]).zero_grad()
        else:
            Parameters([("grad", self)]).set_grads(Parameters([("grad", gradient)]))

    @property
    def data(self: Any) -> Tensor:
        """The same elements, with no graph."""
        return self.detach()

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        # `p.data -= step` assigns what it has just written.
        if not self._has_elements_of(value):
            raise _core.Error("a tensor cannot take another's memory; write `x.data.copy_(y)`")

    @property
    def T(self: Any) -> Tensor:
        """A view with the dimensions in the opposite order."""
        return self._permute(list(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-1, -2)

    @property
    def is_cuda(self: Any) -> builtins.bool:
        """Whether it lives on a GPU."""
        return self.device != "cpu"

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
    ) -> None:
        """Adds this tensor's gradient to every leaf behind it."""
        if create_graph:
            raise _core.Error("backward: only autograd.grad takes create_graph")
        self._backward(gradient, bool(retain_graph))

    def size(self: Any, dim: int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        return self.shape if dim is None else self.shape[dim]

    def dim(self: Any) -> int:
        """The number of dimensions."""
        return self.ndim

    def is_floating_point(self: Any) -> builtins.bool:
        """Whether its type can have gradients."""
        return _core.is_floating(self.dtype)

    def t(self: Any) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise _core.Error(f"t: {self.shape} is not a matrix; use transpose")
        return self.T

    def view(self: Any, *shape: Size) -> Tensor:
        """`reshape`, but it raises where that would copy."""
        return self._view(gathered(shape))

    def reshape(self: Any, *shape: Size) -> Tensor:
        """The same elements in another shape, where one size may be −1."""
        return self._reshape(gathered(shape))

    def expand(self: Any, *shape: Size) -> Tensor:
        """A view that repeats along dimensions of size 1, and new leading ones."""
        return self._expand(gathered(shape))

    def permute(self: Any, *order: Size, dims: Size | None = None) -> Tensor:
        """A view with the dimensions in this order."""
        return self._permute(gathered(order) if dims is None else dims)

    def repeat(self: Any, *repeats: Size) -> Tensor:
        """The tensor laid end to end so many times along each dimension."""
        return self._repeat(gathered(repeats))

    def flip(self: Any, *along: Size, dims: Size | None = None) -> Tensor:
        """A copy that is reversed along these dimensions."""
        return self._flip(gathered(along) if dims is None else dims)

    def view_as(self: Any, other: Tensor) -> Tensor:
        return self._view(other.shape)

    def reshape_as(self: Any, other: Tensor) -> Tensor:
        return self._reshape(other.shape)

    def expand_as(self: Any, other: Tensor) -> Tensor:
        return self._expand(other.shape)

    def type_as(self: Any, other: Tensor) -> Tensor:
        return self.to(other)

    def to(
        self: Any,
        *targets: dtype | str | Tensor,
        dtype: dtype | None = None,
        device: str | None = None,
        non_blocking: builtins.bool = False,
    ) -> Tensor:
        """The tensor in this type and on this device, or in those of another tensor."""
        for target in (*targets, device, dtype):
            if isinstance(target, Tensor):
                self = self._to(target.device)._to(target.dtype)
            elif target is not None:
                self = self._to(target)
        return self

    def type(self: Any, dtype: dtype) -> Tensor:
        return self._to(dtype)

    def where(self: Any, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        return _core.where(condition, self, other)

    def cpu(self: Any) -> Tensor:
        return self._to("cpu")

    def cuda(self: Any) -> Tensor:
        return self._to("cuda")

    def bool(self: Any) -> Tensor:
        return self._to(dtype.bool)

    def long(self: Any) -> Tensor:
        return self._to(dtype.int64)

    def bfloat16(self: Any) -> Tensor:
        return self._to(dtype.bfloat16)

    def float(self: Any) -> Tensor:
        return self._to(dtype.float32)

    def double(self: Any) -> Tensor:
        return self._to(dtype.float64)

    def new_full(self: Any, size: Size, fill_value: builtins.float, **options: Any) -> Tensor:
        """One value everywhere, by default in this tensor's type and on its device."""
        return _core.full(
            size, fill_value, **{"dtype": self.dtype, "device": self.device} | options
        )

    def new_zeros(self: Any, *size: Size, **options: Any) -> Tensor:
        return self.new_full(gathered(size), 0, **options)

    def new_ones(self: Any, *size: Size, **options: Any) -> Tensor:
        return self.new_full(gathered(size), 1, **options)

    def new_tensor(self: Any, data: Any) -> Tensor:
        return _creation.tensor(data, dtype=self.dtype, device=self.device)

    def numpy(self: Any) -> np.ndarray:
        """An array that shares the elements. That of a sharded tensor is a copy."""
        if self.dtype == dtype.bfloat16 or self.is_cuda:
            raise TypeError(f"NumPy has no {self.dtype} on {self.device}; call float() or cpu()")
        return np.from_dlpack(self.clone() if self.is_sharded else self)

    def tolist(self: Any) -> Any:
        """The elements as nested lists."""
        plain = self.detach().cpu()
        return (plain.float() if self.dtype == dtype.bfloat16 else plain).clone().numpy().tolist()

    def __array__(self: Any, dtype: Any = None, copy: builtins.bool | None = None) -> np.ndarray:
        return np.asarray((self.clone() if copy else self).numpy(), dtype)

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        return (self.select(0, i) for i in range(len(self)))

    def __contains__(self: Any, value: object) -> builtins.bool:
        return bool((self == value).any())

    def __bool__(self: Any) -> builtins.bool:
        return bool(self.item())

    def __int__(self: Any) -> int:
        return int(self.item())

    def __float__(self: Any) -> builtins.float:
        return float(self.item())

    def __index__(self: Any) -> int:
        return operator.index(self.item())

    def __format__(self: Any, form: str) -> str:
        return format(self.item(), form) if self.ndim == 0 else format(repr(self), form)

    def __hash__(self) -> int:
        return id(self) >> 4

    def __deepcopy__(self: Any, memo: object) -> Tensor:
        copy = Parameters([("tensor", self)]).clone()[0]
        return _core._mark_like(copy, self)

    def __pos__(self: Any) -> Tensor:
        return self

    def __rpow__(self: Any, base: builtins.float) -> Tensor:
        return _core.pow(base, self)

    def __rmod__(self: Any, dividend: builtins.float) -> Tensor:
        return _core.remainder(dividend, self)

    def __floordiv__(self: Any, other: Tensor | builtins.float) -> Tensor:
        rest = self % other
        if rest.is_floating_point():
            return ((self - rest) / other).round()
        whole = self - rest
        if whole.numel() > 0 and whole.abs().amax() > 2**53:
            raise _core.Error("//: an integer beyond 2⁵³ cannot be divided exactly")
        return (whole.double() / other).long()

    def __rfloordiv__(self: Any, dividend: builtins.float) -> Tensor:
        return self.new_full((), dividend, dtype=(dividend % self).dtype) // self

    def __invert__(self: Any) -> Tensor:
        return _core.logical_not(_truth(self))

    def __and__(self: Any, other: Tensor) -> Tensor:
        return _core.logical_and(_truth(self), _truth(other))

    def __or__(self: Any, other: Tensor) -> Tensor:
        return _core.logical_or(_truth(self), _truth(other))

    def __xor__(self: Any, other: Tensor) -> Tensor:
        return _core.logical_xor(_truth(self), _truth(other))


def _truth(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor) or x.dtype != dtype.bool:
        raise TypeError("~, &, | and ^ take only tensors of bools")
    return x


def _add_methods() -> None:
    for name in ["expand", "flip", "permute", "repeat", "reshape", "to"]:
        setattr(Tensor, f"_{name}", getattr(Tensor, name))
    spelled = {name: getattr(_spelling, name) for name in _spelling.__all__}
    methods = {
        **{
            name: one
            for name, one in vars(Methods).items()
            if callable(one) or isinstance(one, property)
        },
        **{
            name: one
            for name, one in spelled.items()
            if not name.startswith(("get_", "is_", "ein", "mesh", "concat"))
        },
        **{
            name: one
            for name, one in vars(_writes).items()
            if name.endswith("_") and name[0] != "_"
        },
        **{"mm": Tensor.matmul, "bmm": Tensor.matmul, "__matmul__": Tensor.matmul},
        **{"__pow__": Tensor.pow, "__mod__": Tensor.remainder, "__abs__": Tensor.abs},
        **{"__iadd__": _writes.add_, "__isub__": _writes.sub_},
        **{"__imul__": _writes.mul_, "__itruediv__": _writes.div_},
        **{
            f"__i{name}__": _writes.in_place(getattr(operator, f"__{name}__"))
            for name in ("pow", "mod", "floordiv", "and", "or", "xor")
        },
        **{"__getitem__": _indexing.get, "__setitem__": _indexing.put},
        **{"__dlpack__": _dlpack.export, "__dlpack_device__": _dlpack.device_of},
        "__array_priority__": 1000,
    }
    for name, method in methods.items():
        setattr(Tensor, name, method)


_add_methods()
