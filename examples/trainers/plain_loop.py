"""A plain PyTorch loop to copy. Run `feedline demo` first. Run it again with more epochs, and it resumes.

python examples/trainers/plain_loop.py [EPOCHS]
"""

import sys
from pathlib import Path

import torch
from recogniser import CONFIG, Recogniser

from feedline import reader_main
from feedline.readers.pytorch import TorchLoader

if __name__ == "__main__":
    device, checkpoint = "cuda" if torch.cuda.is_available() else "cpu", Path("feedline-demo/plain.pt")
    model = Recogniser().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.002)
    with TorchLoader(reader_main(CONFIG, "train"), device) as loader:
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        if checkpoint.exists():
            for name, state in torch.load(checkpoint, weights_only=True).items():
                parts[name].load_state_dict(state)
        for epoch in range(loader.epoch, int(sys.argv[1]) if sys.argv[1:] else 2):
            for batch in loader:
                loss = model(batch["image"], batch["label"], batch["label_length"])["loss"]
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)  # A kill never leaves half a file.
            print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
