"""The config's sections about training. As for steps, a signature is the schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from ...registry.config.keys import Config
from ...registry.config.yaml_file import Key
from ...registry.options import Schema

T = TypeVar("T")
#: Fields for a function's arguments: in order, or by the arguments' names. A mapping in place of a field makes a list
#: with one dict for each sample, as detectors take their targets.
Arguments = Sequence[str | Mapping[str, str]] | Mapping[str, Any]


@dataclass
class Part:
    function: Any
    options: Mapping[str, Any] | None = None


@dataclass
class Model(Part):
    inputs: Arguments | None = None
    output: str | int | None = None
    weights: str | None = None
    freeze: Sequence[str] = ()
    train_only: Sequence[str] = ()
    tokenizer: str | None = None
    generate: Mapping[str, Any] | None = None


@dataclass
class Loss(Part):
    targets: Arguments | None = None


@dataclass
class Metric(Loss):
    takes: Literal["output", "text", "objects"] | None = None


@dataclass
class Scheduler(Part):
    interval: Literal["step", "epoch", "evaluation"] | None = None


@dataclass
class Trainer:
    epochs: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    accumulate: int = 1
    clip_norm: float | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    device: Literal["auto", "cpu"] = "auto"
    find_unused_parameters: bool = False
    monitor: str | None = None
    goal: Literal["min", "max"] | None = None
    patience: int | None = None
    eval_every: int | None = None
    save_every: int = 200
    log_every: int = 32
    loggers: Sequence[str] = ()
    report_samples: int = 512
    output: str = "output"


SECTIONS = {"Model": Model, "Loss": Loss, "Optimizer": Part, "Scheduler": Scheduler, "Trainer": Trainer}
#: What a line of metrics.jsonl has besides the metrics.
_TAKEN = ("step", "epoch", "loss", "learning_rate", "eval_loss", "samples")
#: What a config without a Model trains.
_RECOGNISER: dict[str, Any] = {
    "Model": {"function": "crnn", "inputs": ["image"]},
    "Loss": {"function": "ctc", "targets": ["label", "label_length"]},
    "Scheduler": {"function": "cosine", "options": {"warmup_steps": 50, "by_epoch": True}},
    "Metrics": {"word_accuracy": {"function": "word_accuracy"}},
}


@dataclass
class Sections:
    config: Config
    model: Model
    loss: Loss | None
    optimizer: Part
    scheduler: Scheduler | None
    trainer: Trainer
    metrics: dict[str, Metric] = field(default_factory=dict)


def read_sections(config: Config) -> Sections:
    given = {name: section for name, section in config.items() if section is not None}
    for name in given.keys() - {*SECTIONS, "Metrics"}:
        if name in Schema(Trainer).parameters and config.places.get((name,), "").startswith("-o "):
            raise config.error((name,), f"it names no section. Did you mean 'Trainer.{name}'?")
        for meant in (*SECTIONS, "Metrics"):
            if meant not in given and str(name).lower().rstrip("s").replace("iser", "izer") == meant.lower().rstrip(
                "s"
            ):
                raise config.error((name,), f"there is no such section. Did you mean '{meant}'?")
    trainer = _read(config, ("Trainer",), Trainer, given.get("Trainer", {}))
    optimizer = _read(config, ("Optimizer",), Part, given.get("Optimizer", {"function": "torch.optim,AdamW"}))
    if "Model" not in given:
        given = _RECOGNISER | given
        trainer.epochs = 12 if trainer.epochs is None and trainer.steps is None else trainer.epochs
        if trainer.learning_rate is None and "lr" not in (optimizer.options or {}):
            trainer.learning_rate = 0.004
        trainer.clip_norm = trainer.clip_norm or 1.0
    for name, value in vars(trainer).items():
        if type(value) in (int, float) and not (value > 0 or (name == "report_samples" and value == 0)):
            raise config.error(("Trainer", name), f"expected a number above 0, not {value!r}.")
    sections = Sections(
        config,
        _read(config, ("Model",), Model, given["Model"]),
        _read(config, ("Loss",), Loss, given["Loss"]) if "Loss" in given else None,
        optimizer,
        _read(config, ("Scheduler",), Scheduler, given["Scheduler"]) if "Scheduler" in given else None,
        trainer,
    )
    metrics = given.get("Metrics", {})
    if not isinstance(metrics, Mapping) or "function" in metrics:
        raise config.error(("Metrics",), "expected a name for each metric, as in accuracy: {function: ...}.")
    for name, metric in metrics.items():
        if name in _TAKEN or not isinstance(name, str):
            raise config.error(("Metrics", name), "metrics.jsonl cannot take this name. Choose another.")
        if metric is not None:
            sections.metrics[name] = _read(config, ("Metrics", name), Metric, metric)
    return sections


def _read(config: Config, key: Key, kind: type[T], section: Any) -> T:
    schema = Schema(kind)
    if not isinstance(section, Mapping):
        raise config.error(key, f"expected keys such as {next(iter(schema.parameters))}, not {section!r:.60}.")
    return kind(**schema.check(config, key, {(*key, name): value for name, value in section.items()}))
