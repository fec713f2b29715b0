"""The launch behind `feedline train`, `eval` and `predict`. Only `sections` can be imported without PyTorch."""
