"""Named sets of tensors: the library's `Parameters`, and the dictionaries that PyTorch has."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._core import Parameters, Tensor
from ._creation import as_tensor

Tensors: TypeAlias = Tensor | Mapping[str, Tensor] | Iterable[Tensor] | Iterable[tuple[str, Tensor]]


class StateDict(dict[str, Any]):
    """Tensors by name, and any plain values.

    `save` and `load` also find the tensors that are not listed, as L-BFGS's history.
    """

    def __init__(
        self, whole: Parameters, entries: Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        super().__init__(whole.items() if entries is None else entries)
        self._whole, self._listed = whole, dict(self)

    def tensors(self) -> dict[str, Tensor]:
        return {name: one for name, one in self.items() if isinstance(one, Tensor)}

    def plain(self) -> dict[str, Any]:
        return {name: one for name, one in self.items() if not isinstance(one, Tensor)}

    def as_parameters(self) -> Parameters:
        now = self.tensors()
        same = now.keys() == self._listed.keys() and all(
            now[name] is self._listed[name] for name in now
        )
        return self._whole if same else Parameters(list(now.items()))

    def __deepcopy__(self, memo: object) -> dict[str, Any]:
        distinct = Parameters(list(self.tensors().items()))
        copies = dict(zip(distinct, distinct.clone(), strict=True))
        return {name: copies[one] for name, one in self.tensors().items()} | copy.deepcopy(
            self.plain()
        )


def as_parameters(tensors: Tensors) -> Parameters:
    """Tensors that have no names get their positions."""
    if isinstance(tensors, Parameters):
        return tensors
    if isinstance(tensors, StateDict):
        return tensors.as_parameters()
    if isinstance(tensors, Mapping):
        return Parameters(list(tensors.items()))
    listed: Iterable[Any] = [tensors] if isinstance(tensors, Tensor) else tensors
    return Parameters(
        [one if isinstance(one, tuple) else (str(i), one) for i, one in enumerate(listed)]
    )


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def copy_state(own: Parameters, given: Mapping[str, Any], strict: bool) -> Mismatch:
    """Copies any arrays into the tensors of their names. One name serves a tied tensor."""
    first_names = {name: name for name, _ in own.items()} | dict(own._aliases())
    found = {first_names[name]: array for name, array in given.items() if name in first_names}
    report = Mismatch(
        [name for name, _ in own.items() if name not in found],
        [name for name in given if name not in first_names],
    )
    if strict and any(report):
        raise _core.Error(
            f"load_state_dict: {report[0]} are missing, and {report[1]} are unexpected"
        )
    names = [name for name, _ in own.items() if name in found]
    sources = [as_tensor(found[name], device=own[name].device) for name in names]
    for name, source in zip(names, sources, strict=True):
        if source.shape != own[name].shape:
            raise _core.Error(
                f"load_state_dict: '{name}' has the shape {source.shape}, not {own[name].shape}"
            )
    targets = Parameters([(name, own[name]) for name in names])
    targets.copy_(targets.with_tensors(sources))
    return report


def _next(self: Any) -> Tensor:
    """So that `next(model.parameters())` works."""
    return next(vars(self).setdefault("_rest", iter(self.tensors())))


def _iterate(self: Parameters) -> Iterator[Tensor]:
    return iter(self.tensors())


def _contains(self: Parameters, item: str | Tensor) -> bool:
    return self.contains(item) if isinstance(item, str) else any(item is one for one in self)


def _keys(self: Parameters) -> list[str]:
    """The names."""
    return [name for name, _ in self.items()]


for _name, _method in dict(
    __next__=_next, __iter__=_iterate, __contains__=_contains, __len__=Parameters.size, keys=_keys
).items():
    setattr(Parameters, _name, _method)
