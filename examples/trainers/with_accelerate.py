"""Trains under Accelerate. Run `feedline demo` first. Run it again with more epochs, and it resumes.

python examples/trainers/with_accelerate.py [EPOCHS]
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from recogniser import CONFIG, Recogniser

from feedline import reader_main
from feedline.readers.adapters.accelerate import prepare

if __name__ == "__main__":
    accelerator, model, checkpoint = Accelerator(), Recogniser(), Path("feedline-demo/accelerate")
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.002))
    with prepare(accelerator, reader_main(CONFIG, "train")) as loader:
        if checkpoint.exists():
            accelerator.load_state(checkpoint)
        for epoch in range(loader.epoch, int(sys.argv[1]) if sys.argv[1:] else 2):
            for batch in loader:
                loss = model(batch["image"], batch["label"], batch["label_length"])["loss"]
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            accelerator.save_state(checkpoint)
            accelerator.print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
