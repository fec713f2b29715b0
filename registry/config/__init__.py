"""From YAML files and overrides to a dict that knows where each of its keys stands."""
