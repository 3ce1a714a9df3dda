"""The modes of a thread, each a context manager and a decorator."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._core import _Scope

__all__ = ["enable_grad", "inference_mode", "no_grad", "per_rank", "set_grad_enabled"]

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class Mode:
    def __init__(self, begin: Callable[[], _Scope]) -> None:
        self._begin = begin
        self._scopes: dict[int, list[_Scope]] = {}

    def __enter__(self) -> None:
        self._scopes.setdefault(threading.get_ident(), []).append(self._begin())

    def __exit__(self, *exception: object) -> None:
        self._scopes[threading.get_ident()].pop().end()

    def __call__(self, function: Decorated) -> Decorated:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with Mode(self._begin):
                return function(*args, **kwargs)

        def stepwise(*args: Any, **kwargs: Any) -> Any:
            steps, sent = function(*args, **kwargs), None
            while True:
                try:
                    with Mode(self._begin):
                        item = steps.send(sent)
                except StopIteration as end:
                    return end.value
                sent = yield item

        chosen = stepwise if inspect.isgeneratorfunction(function) else plain
        return cast(Decorated, functools.wraps(function)(chosen))


def no_grad(function: Any = None, /) -> Any:
    """Turns recording off."""
    mode = Mode(lambda: _Scope.grad(False))
    return mode(function) if function else mode


def enable_grad(function: Any = None, /) -> Any:
    """Turns recording on."""
    mode = Mode(lambda: _Scope.grad(True))
    return mode(function) if function else mode


inference_mode = no_grad


class set_grad_enabled(Mode):
    """Turns recording on or off at once, and as a context manager until the end of its block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(lambda: _Scope.grad(mode))
        self._first = self._begin()

    def __enter__(self) -> None:
        self._first.end()
        super().__enter__()

    def __call__(self, function: Decorated) -> Decorated:
        self._first.end()
        return super().__call__(function)


def per_rank() -> Mode:
    """Says that whatever is not a sharded parameter is meant to be each rank's own."""
    return Mode(_Scope.per_rank)


def detect_anomaly() -> Mode:
    """Makes the first op or derivative that gives a NaN raise an error that names it."""
    return Mode(lambda: _Scope.anomaly(True))
