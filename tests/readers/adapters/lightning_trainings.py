"""Trainings under Lightning, for trainings.py."""

import json
import pickle

import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader
from training_data import EPOCHS, config, eval_section, reader

from feedline.readers.pytorch import TorchLoader
from feedline.registry import reader_main
from feedline.registry.lightning import DataModule


class Model(lightning.LightningModule):
    def __init__(self, estimates=False, fails_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen, self.estimates, self.fails_at = [], estimates, fails_at

    def training_step(self, batch):
        if self.global_step == self.fails_at:
            raise InterruptedError
        self.seen.append(batch.get("long", batch)["x"].tolist())
        if "short" in batch:
            self.seen[-1] += batch["short"]["x"].tolist()
        return self.weight.sum()

    def configure_optimizers(self):
        if self.estimates:  # As for OneCycleLR. It starts the loader before the checkpoint is loaded.
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


class Validating(Model):
    def validation_step(self, batch):
        self.evaluated = [*getattr(self, "evaluated", []), *batch["x"].tolist()]

    test_step = predict_step = validation_step


class Reloading(Model):
    def train_dataloader(self):
        return TorchLoader(reader("known"))


def trainer_of(callbacks=(), **options):
    if dist.is_initialized():
        options = {"devices": 2, "strategy": "ddp", "plugins": [Launched()], **options}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    options = {"accelerator": "cpu", "max_epochs": EPOCHS, **quiet, **options}
    return lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **options)


class Launched(LightningEnvironment):
    def teardown(self):
        """The base class removes WORLD_SIZE, which the later trainings need."""


def fit(data, checkpoint=None, folder=None, model=None, validation=None, **options):
    """The batches trained on. `folder` gets a checkpoint after each step, validation and epoch."""
    model, callbacks = model or (Validating() if validation else Model()), []
    if folder:
        every = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
        callbacks = [
            ModelCheckpoint(filename="step-{step}", every_n_train_steps=1, **every),
            ModelCheckpoint(filename="epoch-{step}", save_on_train_epoch_end=not validation, **every),
        ]
    validation = validation and TorchLoader(reader_main(eval_section(3, "shard", {"batch": 2}), "eval"))
    trainer_of(callbacks, **options).fit(model, data, validation or None, ckpt_path=checkpoint)
    return model.seen


def bare(kind, **options):
    return lambda: TorchLoader(reader(kind), **options)


def wrapped(kind):
    return lambda: DataLoader(TorchLoader(reader(kind)), batch_size=None)


def peeked():
    loader = TorchLoader(reader("known"))
    next(iter(loader))
    return loader


#: The data, the model and the Trainer's options of each way to train.
WAYS = {
    "known": (bare("known"), Model, {}),
    "skipping": (bare("skipping", prefetch=2), Model, {}),
    "module_skipping": (lambda: DataModule(config("skipping")), Validating, {}),
    "module_stream": (lambda: DataModule(config("stream")), Model, {}),
    "module_taken": (lambda: DataModule(config("taken")), Model, {}),
    "wrapped": (wrapped("known"), Model, {}),
}
#: These do not depend on the number of ranks.
LONE_WAYS = {
    "wrapped_skipping": (wrapped("skipping"), Model, {}),
    "by_steps": (bare("known"), Model, {"max_epochs": -1, "max_steps": 18}),
    "by_steps_skipping": (bare("skipping"), Model, {"max_epochs": -1, "max_steps": 18}),
    "validated": (bare("known"), Validating, {"validation": True, "val_check_interval": 2}),
    "validated_skipping": (bare("skipping"), Validating, {"validation": True}),
    "estimated": (bare("known"), lambda: Model(estimates=True), {}),
    "estimated_skipping": (bare("skipping"), lambda: Model(estimates=True), {"max_epochs": -1, "max_steps": 18}),
    "limited": (bare("known"), Model, {"limit_train_batches": 4}),
    "reloaded": (lambda: None, Reloading, {"reload_dataloaders_every_n_epochs": 1}),
    "peeked": (peeked, Model, {}),
    "combined": (lambda: {"long": bare("known")(), "short": bare("taken")()}, Model, {}),
}


def resumed_fits(record):
    for way, (data, model, options) in (WAYS | (LONE_WAYS if record.ranks == 1 else {})).items():
        folder = record.folder / way
        whole = record(f"lightning {way}", fit, data(), folder=folder, model=model(), **options)
        places = record.places(len(whole))
        for name in [*(f"step-{step}" for step in places[:3]), *(f"epoch-{step}" for step in places[1::2])]:
            record(f"lightning {way} {name}", fit, data(), folder / f"{name}.ckpt", model=model(), **options)


def interrupted_fits(record):
    def failed_and_resumed(kind):
        model, path = Model(fails_at=2), record.folder / f"{kind}.ckpt"
        saver = OnExceptionCheckpoint(record.folder, kind)
        trainer = trainer_of([saver])
        try:
            trainer.fit(model, bare(kind)())
        except InterruptedError:
            return model.seen + fit(bare(kind)(), path)

    def stopped_and_resumed(kind):
        """The same loader goes on from a checkpoint of before its own place."""
        loader, folder = bare(kind)(), record.folder / f"stopped {kind}"
        first = fit(loader, folder=folder, max_epochs=-1, max_steps=2)
        fit(loader, max_epochs=1)
        return first + fit(loader, folder / "epoch-2.ckpt", max_epochs=-1, max_steps=18)

    def saved_and_resumed(kind):
        model, trainer, path = Model(), trainer_of(max_epochs=-1, max_steps=2), record.folder / f"saved {kind}.ckpt"
        trainer.fit(model, bare(kind)())
        trainer.save_checkpoint(path)
        return model.seen + fit(bare(kind)(), path, max_epochs=-1, max_steps=18)

    if record.ranks == 1:
        for kind in ("known", "skipping"):
            record(f"lightning failed {kind}", failed_and_resumed, kind)
            record(f"lightning stopped {kind}", stopped_and_resumed, kind)
            record(f"lightning saved {kind}", saved_and_resumed, kind)


def other_ranks(record):
    if record.ranks == 2:
        lone = record.folder.parent.parent / "1" / resumed_fits.__name__
        record("lightning more ranks mid-epoch", fit, bare("known")(), lone / "known/step-2.ckpt")
        record("lightning more ranks", fit, DataModule(config("taken")), lone / "module_taken/epoch-4.ckpt")
        for kind in ("unsharded", "alike", "unequal", "uneven"):
            record(f"lightning {kind}", fit, bare(kind)())
        record("lightning seeds", fit, TorchLoader(reader("known", seed=dist.get_rank())))


def sound_habits(record):
    """Ways that look like those that are refused."""
    if record.ranks == 1:
        record("lightning holder", fit, reader("known"))
        return
    record("lightning uneven limited", fit, bare("uneven")(), limit_train_batches=2)
    record("lightning uneven by steps", fit, bare("uneven")(), max_steps=2)
    if dist.get_rank() == 0:
        options = {"devices": 1, "strategy": "auto", "plugins": None, "max_epochs": 1}
        record("lightning on one of the ranks", fit, bare("unsharded")(), folder=record.folder, **options)
    dist.barrier()


def module_stages(record):
    def evaluated(stage):
        section = eval_section(5, "shard", {"batch": 2})["EvalReader"]
        model, data = Validating(), DataModule(config("known") | {"EvalReader": section, "TestReader": section})
        getattr(trainer_of(max_epochs=1), stage)(model, datamodule=data)
        return model.evaluated

    for stage in ("fit", "predict"):
        record(f"lightning stage {stage}", evaluated, stage)


class OnFileStore(DDPStrategy):
    """Lightning's own store would listen on every interface."""

    def __init__(self, folder, **options):
        super().__init__(**options)
        self.folder = folder

    def setup_distributed(self):
        self.set_world_ranks()
        store = dist.FileStore(str(self.folder / "store"), self.world_size)
        dist.init_process_group("gloo", store=store, rank=self.global_rank, world_size=self.world_size)
        super().setup_distributed()


class Reporting(Model):
    def on_train_end(self):
        (self.trainer.strategy.folder / f"{self.global_rank}.json").write_text(json.dumps(self.seen))


def forked_ranks(record):
    """Lightning starts the ranks, after the loader was built. It is pickled as it would be for ddp_spawn."""

    def launch():
        record.folder.mkdir()
        strategy = OnFileStore(record.folder, start_method="fork")
        trainer_of(devices=2, strategy=strategy).fit(Reporting(), pickle.loads(pickle.dumps(peeked())))
        return [json.loads((record.folder / f"{rank}.json").read_text()) for rank in range(2)]

    record("lightning forked", launch)


def changing_readers(record):
    class Growing(Model):
        def train_dataloader(self):
            return bare("known" if self.current_epoch < 2 else "taken")()

    class Streaming(Model):
        def train_dataloader(self):
            return bare("stream")()

    options = {"reload_dataloaders_every_n_epochs": 1}

    def run(model, checkpoint=None, callbacks=()):
        trainer_of(callbacks, **options).fit(model, ckpt_path=checkpoint)
        return model.seen

    if record.ranks == 1:
        saver = lightning.pytorch.callbacks.ModelCheckpoint(record.folder, filename="{epoch}", save_top_k=-1)
        record("lightning growing", run, Growing(), callbacks=[saver])
        record("lightning growing resumed", run, Growing(), record.folder / "epoch=1.ckpt")
        record("lightning reloaded stream", run, Streaming())
        record("lightning overfitting", fit, bare("known")(), overfit_batches=2)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lightning, "__version__", "2.4.0")
            for kind in ("known", "stream"):
                record(f"lightning too old {kind}", fit, bare(kind)())


SCENARIOS = [changing_readers, resumed_fits, interrupted_fits, other_ranks, sound_habits, module_stages]
