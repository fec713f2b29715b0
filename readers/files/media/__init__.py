"""Folders of sounds and clips. Each class listed here gets a config name."""

__all__: list[str] = []
