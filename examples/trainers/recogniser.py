"""The model of these examples: the launch's CRNN with its loss, for the words that `feedline demo` renders."""

import string

import torch

from feedline.readers import TextCodec
from feedline.scripts.train import CRNN

CONFIG = "feedline-demo/demo.yml"


class Recogniser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        codec = TextCodec(string.digits + string.ascii_lowercase)  # The config's alphabet, `en`.
        self.crnn = CRNN(channels=3, height=32, classes=codec.num_classes)
        self.ctc = torch.nn.CTCLoss(codec.blank, zero_infinity=True)

    def forward(self, image, label, label_length):
        scores = self.crnn(image)
        frames = torch.full_like(label_length, len(scores))
        return {"loss": self.ctc(scores, label, frames, label_length)}
