class device(str):
    """Where a tensor lives: "cpu", or "cuda:0" and so on. A plain string serves as well."""

    def __new__(cls, type: str, index: int | None = None) -> "device":
        return super().__new__(cls, type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        number = self.partition(":")[2]
        return int(number) if number else None
