"""Arrays to and from NumPy, PyTorch and any other library that speaks DLPack."""

from typing import Any

from . import _core
from ._core import Tensor

CPU, CUDA = 1, 2


def from_dlpack(array: Any) -> Tensor:
    """A tensor that shares the array's memory. Narrow integers and float16 are copied."""
    if not hasattr(array, "__dlpack__"):
        return _core._from_capsule(array)
    kind, index = array.__dlpack_device__()
    # The owner makes this stream wait for its own work on the array.
    stream = _core._stream_of(f"cuda:{index}") if kind == CUDA else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # as DLPack prescribes for an owner from before its version 1
        capsule = array.__dlpack__(stream=stream)
    return _core._from_capsule(capsule)


from_numpy = from_dlpack


def device_of(self: Tensor) -> tuple[int, int]:
    return (CPU, 0) if self.device == "cpu" else (CUDA, self.device.index or 0)


def export(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule that shares the elements. A GPU has finished them, so any stream may read."""
    if self._is_differentiated():
        raise BufferError("the array would lose this tensor's graph; call detach() first")
    if dl_device not in (None, device_of(self)):
        raise BufferError(f"the tensor is on {self.device}; move it with to(device) first")
    if self.is_sharded and copy is False:
        raise BufferError("a sharded tensor has no memory to share; export a clone()")
    shared = self.clone() if copy else self
    return _core._to_capsule(shared, max_version is not None and max_version[0] >= 1)
