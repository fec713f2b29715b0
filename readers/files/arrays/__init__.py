"""Files of arrays whose first axis is the samples. Each class listed here gets a config name."""

__all__: list[str] = []
