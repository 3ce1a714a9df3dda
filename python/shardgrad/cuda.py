"""What a script asks before it chooses a device."""

from . import _core


def is_available() -> bool:
    """Whether there is a GPU, and the library has its back end."""
    return device_count() > 0


def device_count() -> int:
    try:
        return _core._gpu_count()
    except _core.Error:
        return 0
