"""Files of token ids. Each class listed here gets a config name."""

__all__: list[str] = []
