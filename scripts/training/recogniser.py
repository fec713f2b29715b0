"""A small text recogniser, under the registered names `crnn`, `ctc` and `word_accuracy`."""

from collections.abc import Sequence
from typing import Any

import torch
import torchmetrics
from torch import nn

from ...readers.errors import require


class CRNN(nn.Module):  # type: ignore[misc]
    """Convolutions make one frame of every four columns, and an LSTM lets each frame see its neighbours."""

    def __init__(self, image_shape: Sequence[Any], num_characters: int) -> None:
        super().__init__()
        require(len(image_shape) == 3 and None not in image_shape[:2], "crnn needs resize_pad and normalize.")
        layers, (channels, height, _) = [], image_shape
        for width, stride in ((16, 2), (32, 2), (64, (2, 1)), (64, (2, 1))):
            layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.GroupNorm(8, width), nn.ReLU()]
            channels, height = width, (height + 1) // 2
        self.convolutions = nn.Sequential(*layers)
        self.lstm = nn.LSTM(channels * height, channels * height // 2, bidirectional=True)
        self.output = nn.Linear(channels * height, num_characters + 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Scores: batch x frames x classes. The last class is the blank."""
        frames = self.convolutions(image).flatten(1, 2).permute(2, 0, 1)
        return self.output(frames + self.lstm(frames)[0]).transpose(0, 1)


def ctc(scores: torch.Tensor, label: torch.Tensor, label_length: torch.Tensor) -> torch.Tensor:
    count, frames, classes = scores.shape
    chances = scores.transpose(0, 1).log_softmax(-1)
    lengths = torch.full((count,), frames)
    return nn.functional.ctc_loss(chances, label, lengths, label_length, blank=classes - 1, zero_infinity=True)


class WordAccuracy(torchmetrics.MeanMetric):  # type: ignore[misc]
    """The share of texts that are right as a whole."""

    higher_is_better = True
    takes = "text"

    def update(self, predicted: Sequence[str], expected: Sequence[str]) -> None:
        right = [float(one == other) for one, other in zip(predicted, expected, strict=True)]
        super().update(torch.tensor(right, device=self.device))
