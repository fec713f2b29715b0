"""Trains under Lightning. Run `feedline demo` first. Run it again with more epochs, and it resumes.

python examples/trainers/with_lightning.py [EPOCHS]
"""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from recogniser import CONFIG, Recogniser

from feedline.registry.lightning import DataModule


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.recogniser = Recogniser()

    def training_step(self, batch):
        return self.recogniser(batch["image"], batch["label"], batch["label_length"])["loss"]

    def validation_step(self, batch):
        loss = self.training_step(batch)
        self.log("eval_loss", loss, prog_bar=True, batch_size=len(batch["image"]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.002)


if __name__ == "__main__":
    last = Path("feedline-demo/lightning/last.ckpt")
    saver = ModelCheckpoint(last.parent, save_last=True)
    trainer = lightning.Trainer(max_epochs=int(sys.argv[1]) if sys.argv[1:] else 2, callbacks=[saver], logger=False)
    trainer.fit(Model(), DataModule(CONFIG), ckpt_path=last if last.exists() else None)
