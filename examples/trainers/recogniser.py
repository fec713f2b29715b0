"""The model of these examples: the launch's CRNN with its loss, for the words that `feedline demo` renders."""

import torch

from feedline.scripts.training.recogniser import CRNN, ctc

CONFIG = "feedline-demo/demo.yml"


class Recogniser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.crnn = CRNN(image_shape=(3, 32, 128), num_characters=36)

    def forward(self, image, label, label_length):
        return {"loss": ctc(self.crnn(image), label, label_length)}
