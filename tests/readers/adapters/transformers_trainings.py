"""Trainings under the Hugging Face Trainer, for trainings.py."""

import os

import numpy as np
import pytest
import torch
import transformers
from training_data import BATCH_SIZE, EPOCHS, eval_section, reader

from feedline.readers.adapters.huggingface import Trainer
from feedline.readers.pytorch import TorchLoader
from feedline.registry import reader_main


class Model(torch.nn.Module):
    """Its loss in evaluation is the mean id, and its predictions are the ids."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen = []

    def forward(self, x, labels=None):
        if self.training:
            self.seen.append(x.tolist())
        return {"loss": x.float().mean() + 0 * self.weight.sum(), "logits": x[:, None]}


def trainer_of(folder, make=Trainer, given=None, **options):
    usual = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no"}
    options = {"num_train_epochs": EPOCHS, "per_device_train_batch_size": BATCH_SIZE, **usual, **options}
    trainer = make(Model(), transformers.TrainingArguments(str(folder), **options), **(given or {}))
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def train(data, folder, step=None, make=Trainer, saves=False, **options):
    saves = {"save_strategy": "steps", "save_steps": 1} if saves else {}
    trainer = trainer_of(folder, make, {"train_dataset": data}, **saves, **options)
    trainer.train(step and str(folder / f"checkpoint-{step}"))
    trainer.accelerator.wait_for_everyone()
    return trainer.model.seen


def resumed_trainings(record):
    steps = EPOCHS * 6 // record.ranks
    ways = {
        "known": ("known", {}),
        "skipping": ("skipping", {"max_steps": steps}),
        "stream": ("stream", {"max_steps": steps}),
        "packed": ("packed", {}),
    }
    for way, (kind, options) in ways.items():
        folder = record.folder / way
        whole = record(f"trainer {way}", train, reader(kind), folder, saves=True, **options)
        for step in record.places(len(whole)):
            record(f"trainer {way} step-{step}", train, reader(kind), folder, step, **options)
    for kind in ("known", "skipping"):  # Two steps to an epoch, the second with fewer batches.
        folder = record.folder / f"accumulated {kind}"
        options = {"gradient_accumulation_steps": 4 // record.ranks, "max_steps": 2 * EPOCHS}
        record(f"trainer accumulated {kind}", train, reader(kind), folder, saves=True, **options)
        record(f"trainer accumulated {kind} resumed", train, reader(kind), folder, 3, **options)
    known = record.folder / "known"
    record("trainer other accumulation", train, reader("known"), known, 2, gradient_accumulation_steps=2)
    record("trainer ignoring the place", train, reader("known"), known, 2, ignore_data_skip=True)
    record("trainer unbatched", train, reader("unbatched_shard"), known)
    if record.ranks == 2:
        record("trainer unsharded", train, reader("unsharded"), known)
        record("trainer unequal", train, reader("unequal"), known, max_steps=9)


def plain_trainings(record):
    def plain(kind, *args, **options):
        return train(TorchLoader(reader(kind)), record.folder / kind, *args, make=transformers.Trainer, **options)

    whole = record("plain trainer", plain, "unbatched", saves=True)
    for step in record.places(len(whole))[:3]:
        record(f"plain trainer step-{step}", plain, "unbatched", step)
    record("plain trainer batched", plain, "unsharded")
    record("plain trainer holder", train, reader("known"), record.folder, make=transformers.Trainer)
    record("trainer without a state", train, reader("known"), record.folder / "unbatched", 2)
    if record.ranks == 2:
        record("plain trainer sharded", plain, "unbatched_shard")
    else:
        record("plain trainer stream", plain, "unbatched_stream", saves=True, max_steps=9)
        for step in (2, 8):
            record(f"plain trainer stream step-{step}", plain, "unbatched_stream", step, max_steps=9)


def evaluations(record):
    def evaluate(count, *steps):
        data = reader_main(eval_section(count, *steps), "eval")
        metrics = {"compute_metrics": lambda result: {"labels": result.label_ids.tolist()}}
        trainer = trainer_of(record.folder, given={"eval_dataset": data, **metrics})
        result = trainer.evaluate()
        return [result["eval_loss"], result["eval_labels"], trainer.predict(data).predictions.ravel().tolist()]

    def batch_by_batch():
        labels = []

        def collect(result, compute_result):
            labels.extend(result.label_ids.tolist())
            return {"labels": labels} if compute_result else {}

        given = {"eval_dataset": {"a": reader_main(eval_section(9, "shard", {"batch": 4}), "eval")}}
        trainer = trainer_of(record.folder, given={**given, "compute_metrics": collect}, batch_eval_metrics=True)
        return trainer.evaluate()["eval_a_labels"]

    record("evaluation 9 uneven", evaluate, 9, "shard", {"batch": 4})
    record("evaluation 1 with an empty rank", evaluate, 1, "shard", {"batch": 4})
    record("evaluation 9 unsharded", evaluate, 9, {"batch": 4})
    record("evaluation 9 in whole batches", evaluate, 9, {"batch": 2}, "shard")
    record("evaluation 9 masked", evaluate, 9, {"shard": {"mask": "real"}}, {"batch": 4})
    record("evaluation batch by batch", batch_by_batch)

    class OwnStep(Trainer):
        def prediction_step(self, model, inputs, *_, **__):
            return model(**inputs)["loss"].detach(), None, None

    data = reader_main(eval_section(9, "shard", {"batch": 4}), "eval")
    record("evaluation with an own step", lambda: trainer_of(record.folder, OwnStep).evaluate(data)["eval_loss"])

    def with_boxes(count):
        rows = [{"x": n, "labels": {"boxes": np.ones((1 + n % 3, 4))}} for n in range(count)]
        section = eval_section(count, "shard", {"batch": {"batch_size": 2, "lists": ["labels"]}})
        section["EvalReader"]["data"] = rows
        trainer = trainer_of(record.folder, label_names=["labels"], eval_do_concat_batches=False)
        batches = trainer.predict(reader_main(section, "eval")).label_ids
        return [len(image["boxes"]) for batch in batches for image in batch]

    for count in (1, 5, 7):
        record(f"evaluation of {count} images' boxes", with_boxes, count)


def one_model_on_all_ranks(record):
    class Parallel(Trainer):
        def get_tp_size(self):
            return record.ranks

    record("one copy unsharded", train, reader("unsharded"), record.folder, make=Parallel)
    record("one copy sharded", train, reader("known"), record.folder, make=Parallel)
    record("one copy seeds", train, reader("unsharded", int(os.environ.get("RANK", 0))), record.folder, make=Parallel)


def refusals(record):
    given = {"train_dataset": reader("known"), "data_collator": lambda samples: samples}
    record("trainer with a collator", trainer_of(record.folder, given=given).train)
    record("trainer unsharded tensors", train, reader("tensors"), record.folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(transformers.Trainer, "get_resumed_dataloader")
        record("trainer too old", train, reader("known"), record.folder)


SCENARIOS = [resumed_trainings, plain_trainings, evaluations, one_model_on_all_ranks, refusals]
