"""Trains a small CRNN with CTC on a config's readers, and resumes from its checkpoint. Copy it as a template.

python -m feedline.scripts.train -c feedline-demo/demo.yml
torchrun --standalone --nproc-per-node 2 -m feedline.scripts.train -c feedline-demo/demo.yml
"""

import argparse
import logging
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after the group is made, it would keep that alive, and exit could abort.
from torch import nn

from feedline.readers import ConfigError, EncodeText, ReaderError, TextCodec
from feedline.readers.engine import walk
from feedline.readers.pytorch import TorchLoader
from feedline.registry import load_config, reader_main

#: The config's Trainer section, with its defaults. The intervals count steps.
DEFAULTS = {"epochs": 12, "learning_rate": 0.004, "log_every": 32, "save_every": 200, "output": "output"}
WARM_UP_STEPS = 50
RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")


class CRNN(nn.Module):  # type: ignore[misc]
    """Convolutions make one frame of every four columns, and an LSTM lets each frame see its neighbours."""

    def __init__(self, channels: int, height: int, classes: int) -> None:
        super().__init__()
        layers = []
        for width, stride in ((16, 2), (32, 2), (64, (2, 1)), (64, (2, 1))):
            layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.GroupNorm(8, width), nn.ReLU()]
            channels, height = width, (height + 1) // 2
        self.convolutions = nn.Sequential(*layers)
        self.lstm = nn.LSTM(channels * height, channels * height // 2, bidirectional=True)
        self.output = nn.Linear(channels * height, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Log probabilities: frames x batch x classes."""
        frames = self.convolutions(images).flatten(1, 2).permute(2, 0, 1)
        return self.output(frames + self.lstm(frames)[0]).log_softmax(-1)


def say(text: str) -> None:
    if RANK == 0:
        print(text, flush=True)


def from_all_ranks(value: Any) -> list[Any]:
    values = [value] * WORLD_SIZE
    if WORLD_SIZE > 1:
        dist.all_gather_object(values, value)
    return values


@torch.no_grad()  # type: ignore[misc,untyped-decorator]
def recognise(model: CRNN, loader: TorchLoader, codec: TextCodec) -> list[tuple[dict[str, Any], str]]:
    """Each sample's label or path and its predicted text, from all ranks. They may have unequal numbers of batches."""
    model.eval()
    results = []
    for batch in loader:
        known = {name: batch[name] for name in ("label", "label_length", "path") if name in batch}
        known = {name: column.tolist() if torch.is_tensor(column) else column for name, column in known.items()}
        for row, frames in enumerate(model(batch["image"]).argmax(-1).T.tolist()):
            if "valid" not in batch or batch["valid"][row]:  # As from `shard: {mask: valid}`.
                sample = {name: column[row] for name, column in known.items()}
                results.append((sample, codec.decode(frames, merge_repeats=True)))
    model.train()
    return [result for part in from_all_ranks(results) for result in part]


def encoder_of(loader: TorchLoader) -> EncodeText | None:
    return next((step for step in walk(loader.reader.reader) if isinstance(step, EncodeText)), None)


def evaluate(model: CRNN, loader: TorchLoader, codec: TextCodec) -> str:
    encoder = encoder_of(loader)  # Its alphabet and padding may differ from the model's.
    right = [
        text == (encoder.decode(sample["label"], sample["label_length"]) if encoder else sample["label"])
        for sample, text in recognise(model, loader, codec)
    ]
    return f"word accuracy {sum(right) / max(1, len(right)):.1%} ({sum(right)} of {len(right)})"


def save(path: Path, step: int, model: CRNN, optimizer: torch.optim.Optimizer, loader: TorchLoader) -> None:
    """Model and readers go in one file, which takes the old one's place only when it is whole."""
    readers = from_all_ranks(loader.state_dict())
    if RANK == 0:
        state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict(), "readers": readers}
        with open(path.with_suffix(".part"), "wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def restore(path: Path, model: CRNN, optimizer: torch.optim.Optimizer, loader: TorchLoader) -> int:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        loader.load_state_dict(state["readers"][RANK % len(state["readers"])])
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    except Exception as error:
        sys.exit(f"error: cannot resume from {path}: {error}\nTo start anew, delete it or change Trainer.output.")
    say(f"resumed from {path} after step {state['step']}")
    return int(state["step"])


def read_settings(config: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {**DEFAULTS, **(config.get("Trainer") or {})}
    for name, value in settings.items():
        if name not in DEFAULTS:
            raise ConfigError(f"Trainer has no option '{name}'. Choose from: {', '.join(DEFAULTS)}.")
        if name != "output" and not (isinstance(value, (int, float)) and value > 0):
            raise ConfigError(f"Trainer.{name} must be a number above 0, not {value!r}.")
    return settings


def open_loader(config: dict[str, Any], mode: str) -> TorchLoader:
    reader, on_gpu = reader_main(config, mode), DEVICE.type == "cuda"
    for step in walk(reader.reader):
        if step.traits.share and step.num_shards > WORLD_SIZE:  # As under srun, which sets no WORLD_SIZE.
            raise ConfigError(
                f"`shard` makes {step.num_shards} shards, but this training has {WORLD_SIZE} rank(s). "
                "Start it with torchrun, or set RANK=0 and WORLD_SIZE=1 to train alone."
            )
    if mode == "test" and "path" not in reader.spec:
        raise ConfigError("Predictions are listed by `path`, which TestReader lacks. A label_list needs with_path.")
    return TorchLoader(reader, DEVICE, pin_memory=on_gpu, prefetch=int(on_gpu))


def train(config: dict[str, Any]) -> None:
    settings, start = read_settings(config), time.monotonic()
    output = Path(str(settings["output"]))
    test_loader = open_loader(config, "test") if config.get("TestReader") else None  # A mistake shows before training.
    with open_loader(config, "train") as loader, open_loader(config, "eval") as eval_loader:
        codec = encoder.codec if (encoder := encoder_of(loader)) else None
        shape = loader.reader.spec["image"].shape if "image" in loader.reader.spec else ()
        if codec is None or codec.blank is None or len(shape) != 4 or shape[1] is None or shape[2] is None:
            raise ConfigError(
                "This model needs TrainReader to have resize_pad, normalize, encode_text (ctc) and batch."
            )
        torch.manual_seed(loader.reader.seed)
        model = CRNN(shape[1], shape[2], codec.num_classes).to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters())
        ctc = nn.CTCLoss(codec.blank, zero_infinity=True)
        output.mkdir(parents=True, exist_ok=True)
        checkpoint = output / "checkpoint.pt"
        step = restore(checkpoint, model, optimizer, loader) if checkpoint.exists() else 0
        parallel = nn.parallel.DistributedDataParallel(model) if WORLD_SIZE > 1 else model

        while (epoch := loader.epoch) < settings["epochs"]:
            name = f"epoch {epoch + 1}/{settings['epochs']}"
            rate = settings["learning_rate"] * (1 + math.cos(math.pi * epoch / settings["epochs"])) / 2
            for batch in loader:
                step += 1
                optimizer.param_groups[0]["lr"] = rate * min(1, step / WARM_UP_STEPS)
                scores = parallel(batch["image"])
                loss = ctc(scores, batch["label"], torch.full((scores.shape[1],), len(scores)), batch["label_length"])
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                if step % settings["log_every"] == 0:
                    say(f"{name}  step {step}  loss {loss.item():.6f}  {time.monotonic() - start:.0f} s")
                if step % settings["save_every"] == 0:
                    save(checkpoint, step, model, optimizer, loader)
            save(checkpoint, step, model, optimizer, loader)
            if loader.epoch < settings["epochs"]:
                say(f"{name}  {evaluate(model, eval_loader, codec)}")
        say(f"final  {evaluate(model, eval_loader, codec)}")

    if test_loader is not None:
        with test_loader:
            # Unsharded, every rank reads them all.
            predictions = {sample["path"]: text for sample, text in recognise(model, test_loader, codec)}
        if RANK == 0:
            lines = [f"{path}\t{text}\n" for path, text in sorted(predictions.items())]
            (output / "predictions.txt").write_text("".join(lines), encoding="utf-8")
        say(f"wrote {len(predictions)} predictions to {output / 'predictions.txt'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-c", "--config", required=True, help="the YAML file")
    parser.add_argument("-o", "--opt", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="overrides")
    options = parser.parse_args()
    logging.basicConfig(format="%(levelname)s: %(message)s")
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    if WORLD_SIZE > 1:
        dist.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
    try:
        train(load_config(options.config, options.opt))
    except (ReaderError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        say("interrupted; the same command resumes from the last checkpoint")
        sys.exit(130)
    if WORLD_SIZE > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
