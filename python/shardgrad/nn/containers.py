from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._core import Tensor
from .module import Module, Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    def _members(self) -> dict[str, Any]:
        return {
            name: one
            for name, one in vars(self).items()
            if isinstance(one, Module) or name in self._kinds
        }

    def _put(self, name: str, member: Any) -> None:
        if isinstance(self, ParameterList | ParameterDict) and isinstance(member, Tensor):
            member = member if isinstance(member, Parameter) else Parameter(member)
        elif not isinstance(member, Module):
            raise TypeError(f"a {type(self).__name__} cannot hold a {type(member).__name__}")
        if hasattr(self, name) and name not in self._members():
            raise KeyError(f"a {type(self).__name__} has an attribute '{name}' already")
        setattr(self, name, member)

    def __len__(self) -> int:
        return len(self._members())


class ModuleList(_Container):
    """Modules under their positions."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        super().__init__()
        self.extend(modules)

    def append(self, module: Any) -> "ModuleList":
        return self.extend([module])

    def extend(self, modules: Iterable[Any]) -> "ModuleList":
        for position, module in enumerate(modules, len(self)):
            self._put(str(position), module)
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members().values())

    def __getitem__(self, index: int | slice) -> Any:
        found = list(self)[index]
        if not isinstance(index, slice):
            return found
        kind = next(one for one in (Sequential, ParameterList, ModuleList) if isinstance(self, one))
        return kind().extend(found)

    def __setitem__(self, index: int, module: Any) -> None:
        self._put(list(self._members())[index], module)


class ParameterList(ModuleList):
    """Parameters under their positions."""


class Sequential(ModuleList):
    """Calls each module on the result of the one before. A dict gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        named = modules[0] if len(modules) == 1 and isinstance(modules[0], Mapping) else {}
        super().__init__(() if named else modules)
        for name, module in named.items():
            self._put(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(_Container):
    """Modules under their names."""

    def __init__(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__()
        self.update(modules)

    def update(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for name, module in dict(modules).items():
            self._put(name, module)

    def keys(self) -> Iterable[str]:
        return self._members().keys()

    def values(self) -> Iterable[Any]:
        return self._members().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __getitem__(self, name: str) -> Any:
        return self._members()[name]

    def __setitem__(self, name: str, module: Any) -> None:
        self._put(name, module)


class ParameterDict(ModuleDict):
    """Parameters under their names."""
