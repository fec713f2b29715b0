"""Ready YAML configs. Find them with `importlib.resources.files("feedline.configs")`."""
