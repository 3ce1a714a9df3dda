import atexit
import sys
import threading
import traceback
from types import TracebackType
from typing import Any

from . import _core
from ._modes import no_grad
from ._sets import Tensors, as_parameters
from ._spelling import equal

# How long a rank that has raised waits for the others before it says why.
PATIENCE_SECONDS = 2

_open: list["World"] = []


class World(_core.World):
    """The ranks of a job, and the owner of all their shards. It works with or without `mpirun`.

    Its options are `communicator`, which is mpi4py's, `device`, `timeout_seconds` and `gpu`.
    Its end is a meeting: that of its `with` block, or else of the program.
    """

    def __init__(self, communicator: Any = None, **options: Any) -> None:
        super().__init__(communicator=communicator, **options)
        _open.append(self)
        # Last in, first out: before mpi4py's own handler, and the library's.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def __enter__(self) -> "World":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._end(None if isinstance(error, SystemExit) and not error.code else error)

    def __deepcopy__(self, memo: object) -> "World":
        return self

    def close(self) -> None:
        """Ends it. Sharded tensors may outlive it, but their elements do not."""
        self._end(None)

    def _end(self, error: BaseException | None) -> None:
        if self not in _open:
            return
        # If the others never come, the job is ended before Python could print the exception.
        news = f"shardgrad: rank {self.rank} waits for the others, after this exception:\n"
        timer = threading.Timer(
            PATIENCE_SECONDS,
            lambda: print(
                news, *traceback.format_exception(error), sep="", file=sys.stderr, flush=True
            ),
        )
        if error is not None:
            timer.start()
        try:
            self._close(error is not None)
        finally:
            timer.cancel()
        _open.remove(self)


def _close_all() -> None:
    for world in reversed(_open):
        world._close(hasattr(sys, "last_value"))
    _open.clear()


def shard(parameters: Tensors, world: _core.World, **options: Any) -> None:
    """Splits the parameters, and from now on their gradients, among the ranks. A meeting.

    They stay the same tensors, of the same shapes. The options are `unit_bytes`, `gather_budget`,
    `gradient_budget`, `group_size` and `offload`, which is "host" or a folder. For a module's
    `parameters()`, every rank also takes the values of rank 0's buffers.
    """
    _core.shard(as_parameters(parameters), world, **options)
    # Each rank has random numbers of its own, and may have filled a buffer with them.
    if world.size > 1 and (buffers := getattr(parameters, "_buffers", None)):
        with no_grad():
            for buffer in buffers():
                if not buffer.is_sharded:
                    first = world.broadcast(buffer)
                    if not equal(first, buffer):
                        buffer.copy_(first)
