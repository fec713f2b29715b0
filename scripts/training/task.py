"""A model with its loss: from a batch to the model's output and a number."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch

from ...readers import ConfigError
from ...readers.engine.roles import IGNORED
from ...readers.errors import suggest
from .checkpoint import load_weights
from .fields import About, Batch, Fields, names_in, picked, require_named
from .parts import Maker, parameters
from .sections import Arguments, Sections

_LABELS = ("label", "labels")


class Task:
    def __init__(self, sections: Sections, fields: Fields) -> None:
        self.sections, self.config, self.fields = sections, sections.config, fields
        self.maker = Maker(self.config, fields)
        require_named(self.config, ("Model", "inputs"), sections.model.inputs, fields, "TrainReader")
        self.model = self._model()
        self.inputs = self._inputs() if sections.model.inputs is None else sections.model.inputs
        self.targets = self._targets()
        #: The field that the model learns to predict.
        self.label = next(iter(names_in(self.targets)), "")
        self.about: About | None = fields.get(self.label)
        self.generates = getattr(self.model, "can_generate", bool)()
        #: Whether the output at each position is about the token at the next one.
        self.causal = self.generates and not self.model.config.is_encoder_decoder
        # With a cache, transformers would let the documents of a packed row attend to each other.
        caches = self.generates and any(p.name == "use_cache" for p in parameters(self.model.forward))
        self._fixed_inputs = {"use_cache": False} if caches else {}
        self.loss = None
        if sections.loss is not None:
            offers = {"ignore_index": self.about.ignored if self.about else None}
            self.loss = self.maker.bound(("Loss",), sections.loss, 1 + len(self.targets), offers)

    def to(self, device: Any) -> "Task":
        for part in (self.model, self.loss):
            if isinstance(part, torch.nn.Module):
                part.to(device)
        return self

    def _model(self) -> Any:
        section, offers = self.sections.model, {}
        if section.function == "crnn":
            codec = self.fields["label"].codec if "label" in self.fields else None
            if codec is None or codec.blank is None or "image" not in self.fields:
                raise ConfigError(
                    f"{self.config.place(('Model',))}Add a Model section that names your model. The built-in crnn "
                    "needs TrainReader to have resize_pad, normalize, encode_text (ctc) and batch."
                )
            offers = {"image_shape": self.fields["image"].shape, "num_characters": len(codec.characters)}
        model = self.maker.make(("Model",), section, offers=offers)
        if not isinstance(model, torch.nn.Module):
            raise self.config.error(("Model", "function"), f"it gave a {type(model).__name__}, not a torch.nn.Module.")
        if section.weights:
            with self.config.at(("Model", "weights")):
                load_weights(model, section.weights)
        frozen, only = self._matching(model, "freeze"), self._matching(model, "train_only")
        for name, parameter in model.named_parameters():
            if name in frozen or (only and name not in only):
                parameter.requires_grad_(False)
        return model

    def _matching(self, model: Any, option: str) -> set[str]:
        names, found = [name for name, _ in model.named_parameters()], set[str]()
        for pattern in getattr(self.sections.model, option):
            matches = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
            if not matches:
                layers = {".".join(name.split(".")[:depth]) for name in names for depth in (1, 2, 3)}
                raise self.config.error(("Model", option), f"the model has no '{pattern}'. {suggest(pattern, layers)}")
            found |= matches
        return found

    def _inputs(self) -> Arguments:
        """The fields that `forward` names. Failing that, the image."""
        names = [p.name for p in parameters(self.model.forward) if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        inputs = {name: name for name in names if name in self.fields}
        if names and names[0] not in inputs and "image" in self.fields and "image" not in inputs:
            inputs[names[0]] = "image"
        if "labels" in names and "labels" not in inputs and "label" in self.fields and self.sections.loss is None:
            inputs["labels"] = "label"
        if not inputs.keys() - _LABELS:
            raise self.config.error(
                ("Model",), f"add `inputs`, the fields that it gets, from: {', '.join(self.fields)}."
            )
        return inputs

    def _targets(self) -> Arguments:
        if self.sections.loss is not None and self.sections.loss.targets is not None:
            require_named(self.config, ("Loss", "targets"), self.sections.loss.targets, self.fields, "TrainReader")
            return self.sections.loss.targets
        given = names_in(self.inputs.get("labels")) if isinstance(self.inputs, Mapping) else []
        known = [name for name, about in self.fields.items() if about.classes]
        found = [name for name in (*(name for name in given if name in known), *given, *_LABELS) if name in self.fields]
        if self.sections.loss is not None and not found + known:
            raise self.config.error(
                ("Loss",), f"add `targets`, the fields that it gets, from: {', '.join(self.fields)}."
            )
        return (found + known)[:1]

    def run(self, model: Any, batch: Batch) -> Any:
        args, kwargs = picked(self.inputs, batch)
        return model(*args, **self._fixed_inputs, **kwargs)

    def scores(self, output: Any) -> Any:
        """The part of the output that a loss or a metric gets."""
        if (key := self.sections.model.output) is not None:
            try:
                return output[key]
            except (KeyError, IndexError, TypeError):
                known = suggest(key, output) if isinstance(output, Mapping) else "Remove the key."
                raise self.config.error(("Model", "output"), f"the model's output has no {key!r}. {known}") from None
        if isinstance(output, Mapping):
            return next((output[name] for name in ("logits", "out") if name in output), output)
        return output

    def compared(self, output: Any, batch: Batch, targets: Arguments, classes_last: bool = False) -> Any:
        """The arguments of a loss or a metric, with each token's scores beside its own label."""
        scores, (args, kwargs) = self.scores(output), picked(targets, batch, as_targets=True)
        about = self.fields.get(next(iter(names_in(targets)), ""))
        if about and about.kind == "token_labels" and isinstance(output, Mapping) and "logits" in output and args:
            if self.causal:
                scores, args[0] = scores[:, :-1], args[0][:, 1:]
            scores = scores.transpose(1, 2) if scores.ndim == 3 and not classes_last else scores
        elif about and about.kind == "mask" and getattr(scores, "ndim", 0) == 4 and args and args[0].ndim == 3:
            if scores.shape[2:] != args[0].shape[1:]:  # Many models score a smaller grid.
                scores = torch.nn.functional.interpolate(scores, args[0].shape[1:], mode="bilinear")
            scores = scores.squeeze(1)
        elif args and torch.is_tensor(scores) and torch.is_tensor(args[0]) and scores.shape == (*args[0].shape, 1):
            scores = scores[..., 0]  # Or the two would be broadcast, and each output compared with every target.
        return [scores, *args], kwargs

    def loss_of(self, output: Any, batch: Batch) -> Any:
        """None if there is no Loss, and the model gave none."""
        if self.loss is not None:
            args, kwargs = self.compared(output, batch, self.targets)
            if len(args) > 1 and all(map(torch.is_tensor, args[:2])) and args[0].shape == args[1].shape:
                args[1] = args[1].to(args[0].dtype)  # Whole numbers as targets of a regression, or of a yes or no.
            return self.loss(*args, **kwargs).mean()
        if isinstance(output, Mapping) and "loss" in output:
            return output["loss"]
        parts = (
            list(output.values()) if isinstance(output, Mapping) else output[:1] if type(output) is tuple else [output]
        )
        return sum(parts) if all(torch.is_tensor(part) and not part.ndim for part in parts) else None

    def weight(self, batch: Batch, samples: int) -> int:
        """What a batch's loss is the mean of: its tokens that have labels, or else its samples."""
        if self.about and self.about.kind == "token_labels" and torch.is_tensor(batch.get(self.label)):
            return int((batch[self.label][:, int(self.causal) :] != IGNORED).sum())
        return samples
