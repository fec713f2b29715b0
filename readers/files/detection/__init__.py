"""Detection sets as labelling tools export them. Each class listed here gets a config name."""

__all__: list[str] = []
