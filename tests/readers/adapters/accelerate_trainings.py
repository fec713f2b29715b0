"""Trainings under Accelerate, for trainings.py."""

import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader
from training_data import EPOCHS, reader

from feedline.readers.adapters.accelerate import prepare
from feedline.readers.pytorch import TorchLoader


def adapted(accelerator, kind):
    loader = prepare(accelerator, reader(kind), prefetch=1)
    return loader, loader


def registered(accelerator, kind):
    loader = TorchLoader(reader(kind))
    accelerator.register_for_checkpointing(loader)
    return accelerator.prepare(loader), loader


def wrapped(accelerator, kind):
    _, loader = registered(accelerator, kind)
    return accelerator.prepare(DataLoader(loader, batch_size=None, collate_fn=lambda batch: {"x": batch["x"]})), loader


def train(way, kind, folder, resume=None):
    accelerator, seen = Accelerator(cpu=True), []
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    batches, loader = way(accelerator, kind)
    if resume:
        accelerator.load_state(folder / resume)
    for _ in range(loader.epoch, EPOCHS):
        for batch in batches:
            accelerator.backward(model(batch["x"].float()[:, None]).sum())
            seen.append(batch["x"].tolist())
            if not resume:
                accelerator.save_state(folder / f"step-{len(seen)}")
        if not resume:
            accelerator.save_state(folder / f"epoch-{len(seen)}")
    accelerator.wait_for_everyone()
    return seen


def accelerated(record):
    ways = [(adapted, kind) for kind in ("known", "skipping", "stream", "taken")]
    for way, kind in [*ways, (registered, "known"), (wrapped, "unsharded")]:
        name = f"accelerate {way.__name__} {kind}"
        places = record.places(len(record(name, train, way, kind, record.folder / name)))
        for resume in [*(f"step-{step}" for step in places[:3]), f"epoch-{places[3]}"]:
            record(f"{name} {resume}", train, way, kind, record.folder / name, resume)
    if record.ranks == 2:
        record("accelerate wrapped sharded", train, wrapped, "known", record.folder)
        for kind in ("unsharded", "unequal"):
            record(f"accelerate {kind}", train, adapted, kind, record.folder / kind)


def unshared(record):
    """DataLoaders of Accelerate's that leave the sharing out to the reader."""

    def first_epoch(wrap):
        return [batch["x"].tolist() for batch in wrap(DataLoader(TorchLoader(reader("known")), batch_size=None))]

    record("accelerate only skips", first_epoch, lambda loader: skip_first_batches(loader, 1))
    record("accelerate for one", first_epoch, lambda loader: prepare_data_loader(loader, None, 1, 0))


SCENARIOS = [accelerated, unshared]
