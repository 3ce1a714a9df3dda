from typing import Any


def make_record(kind: Any, fields: tuple[str, ...]) -> None:
    """Lets one of the library's structs unpack and print as a named tuple does."""

    def values(record: object) -> tuple[Any, ...]:
        return tuple(getattr(record, field) for field in fields)

    def describe(record: object) -> str:
        parts = (f"{field}={getattr(record, field)!r}" for field in fields)
        return f"{kind.__name__}({', '.join(parts)})"

    kind.__iter__ = lambda record: iter(values(record))
    kind.__getitem__ = lambda record, index: values(record)[index]
    kind.__repr__ = describe
