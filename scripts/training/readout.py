"""A model's output in the data's own terms: a text, a class, objects, a mask or numbers."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from ...readers.engine.roles import IGNORED
from ...readers.host.imports import optional
from .fields import Batch, Fields, picked, unpadded
from .task import Task

#: Predicted objects below this score are not listed. Metrics get them all.
_LEAST_SCORE = 0.5


class Readout:
    """`fields` are those of the reader whose batches it gets."""

    def __init__(self, task: Task, fields: Fields) -> None:
        self._task, self._fields = task, fields
        self._codec = task.about.codec if task.about else None
        self._classes = task.about.classes if task.about else []

    def predictions(self, output: Any, batch: Batch, count: int) -> list[dict[str, Any]]:
        if self._codec or self._task.generates:
            return [{"prediction": text} for text in self.texts(output, batch)]
        if (found := self.objects(output)) is not None:
            return [{"prediction": self._listed(objects)} for objects in found]
        scores, about = self._task.scores(output), self._task.about
        if not torch.is_tensor(scores) or not scores.ndim or len(scores) != count:
            raise self._task.config.error(("Model",), "set `output` to the part that has a row for each sample.")
        if about and about.kind == "mask" and scores.ndim == 4:
            masks = scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0).long()
            return [{"prediction": self._shares(mask), "mask": mask.cpu().numpy()} for mask in masks]
        if about and about.kind == "token_labels" and scores.ndim == 3:
            rows = scores.argmax(-1)
            kept = batch["attention_mask"].bool() if "attention_mask" in batch else torch.ones_like(rows).bool()
            return [
                {"prediction": list(map(self._name, row[own].tolist()))} for row, own in zip(rows, kept, strict=True)
            ]
        if len(self._classes) == 2 and scores.numel() == count:  # One score, for the second class.
            scores = torch.stack([torch.zeros_like(scores.flatten()), scores.flatten()], 1)
        if about and scores.ndim == 2 and scores.shape[1] > 1 and self._is_one_class():
            chances, numbers = (part.tolist() for part in scores.float().softmax(1).max(1))
            return [{"prediction": self._name(n), "score": round(c, 6)} for n, c in zip(numbers, chances, strict=True)]
        return [{"prediction": row.squeeze().tolist()} for row in scores]

    def _is_one_class(self) -> bool:
        """The label is one number for many scores, or else shares of classes as from mixup."""
        loss = self._task.sections.loss
        by_shares = bool(self._classes) and loss is not None and "crossentropy" in str(loss.function).lower()
        return self._task.about is not None and (not self._task.about.shape or by_shares)

    def _name(self, number: int) -> str | int:
        return self._classes[number] if 0 <= number < len(self._classes) else number

    def _shares(self, mask: Any) -> dict[str, float]:
        numbers, counts = (part.tolist() for part in mask.unique(return_counts=True))
        return {str(self._name(n)): round(count / mask.numel(), 4) for n, count in zip(numbers, counts, strict=True)}

    def objects(self, output: Any) -> list[dict[str, Any]] | None:
        """Each image's boxes, scores and labels, from DETR or torchvision. Boxes keep the model's own format."""
        if isinstance(output, Mapping) and "pred_boxes" in output:
            logits = output["logits"].float()
            has_no_object = logits.shape[-1] > self._task.model.config.num_labels
            scores, labels = (logits.softmax(-1)[..., :-1] if has_no_object else logits.sigmoid()).max(-1)
            rows = zip(output["pred_boxes"], scores, labels, strict=True)
            return [dict(zip(("boxes", "scores", "labels"), row, strict=True)) for row in rows]
        is_listed = isinstance(output, list) and all(isinstance(each, dict) and "boxes" in each for each in output)
        return output if is_listed else None

    def _listed(self, objects: dict[str, Any]) -> list[dict[str, Any]]:
        rows = zip(*(objects[name].tolist() for name in ("labels", "scores", "boxes")), strict=True)
        return [
            {"class": self._name(label), "score": round(score, 4), "box": [round(side, 4) for side in box]}
            for label, score, box in rows
            if score >= _LEAST_SCORE
        ]

    def texts(self, output: Any, batch: Batch) -> list[str]:
        if self._codec:
            rows = self._task.scores(output).argmax(-1).tolist()
            return [self._codec.decode(row, merge_repeats=self._codec.blank is not None) for row in rows]
        if not self._task.generates:
            raise self._task.config.error(("Model",), "text needs labels from encode_text, or a model that generates.")
        model, inputs = self._task.model, picked(self._task.inputs, batch)[1]
        settings = {"max_new_tokens": 32, "do_sample": False, **(self._task.sections.model.generate or {})}
        if not self._task.causal:
            inputs = {name: value for name, value in inputs.items() if not name.startswith(("labels", "decoder_"))}
            return [self._decoded(row) for row in model.generate(**inputs, **settings)]
        settings.setdefault("pad_token_id", self._tokenizer.eos_token_id)
        texts = []
        for row in range(len(inputs["input_ids"])):  # One by one, since padding on the right would be continued.
            prompt = self._prompt(inputs, row)[None]
            if room := getattr(model.config, "max_position_embeddings", None):
                prompt = prompt[:, -max(1, room - settings["max_new_tokens"]) :]
            made = model.generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), **settings)
            texts.append(self._decoded(made[0, prompt.shape[1] :]))
        return texts

    def _prompt(self, inputs: dict[str, Any], row: int) -> Any:
        """The tokens before the answer, if labels mark one, or else all."""
        ids = inputs["input_ids"][row]
        kept = inputs["attention_mask"][row].bool() if "attention_mask" in inputs else torch.ones_like(ids).bool()
        start = int((inputs["labels"][row][kept] != IGNORED).int().argmax()) if "labels" in inputs else 0
        return ids[kept][: start if start > 1 else None]

    def expected_texts(self, batch: Batch, name: str) -> list[str]:
        if not torch.is_tensor(batch[name]):
            return list(batch[name])
        if codec := self._fields[name].codec:  # Its alphabet and padding may differ from the model's.
            rows = unpadded(batch, name) if codec.end is None else batch[name]
            return [codec.decode(row.tolist()) for row in rows]
        return [self._decoded(row[row != IGNORED]) for row in batch[name]]

    def _decoded(self, ids: Any) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True)).strip()

    @cached_property
    def _tokenizer(self) -> Any:
        name = self._task.sections.model.tokenizer or self._task.model.name_or_path
        if not name:
            raise self._task.config.error(
                ("Model",), "add `tokenizer`, a name or folder, to turn its tokens into text."
            )
        return optional("transformers", "Generated text").AutoTokenizer.from_pretrained(name)
