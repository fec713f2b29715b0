import random

import numpy as np
import pytest

from feedline.readers import ConfigError
from feedline.registry import check_reader, reader_main
from support import config_of, needs, read, values

pytestmark = needs("torch")

MODULE = """
import torch
from feedline import check_reader
from support import needs

def split(count):
    whole = torch.utils.data.TensorDataset(torch.arange(count * 2.0).view(count, 2), torch.arange(count))
    return torch.utils.data.random_split(whole, [0.5, 0.5])[0]
"""


class Noisy:
    def __init__(self, count=12):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        import torch

        if index == 20:
            raise ValueError("no such sample")
        return {"torch": torch.rand(2), "numpy": np.random.rand(), "python": random.random()}


def test_from_yaml_with_a_random_split_that_every_run_agrees_on(tmp_path):
    (tmp_path / "data.py").write_text(MODULE)
    (tmp_path / "c.yml").write_text(
        f"""
TrainReader:
  reader_function: torch_dataset
  dataset: "{tmp_path / "data.py"},split"
  options: {{count: 40}}
  fields: [x, label]
  decorators: [shuffle, {{batch: 20}}]
"""
    )
    check_reader(tmp_path / "c.yml", workers=(1,))
    [batch] = read(tmp_path / "c.yml")
    assert (batch["x"].dtype, batch["x"].shape, batch["label"].dtype) == (np.float32, (20, 2), np.int64)
    assert (batch["x"][:, 0] == 2 * batch["label"]).all()


@pytest.mark.parametrize("dataset", [Noisy, Noisy()])
def test_torchs_draws_belong_to_the_sample_and_the_callers_generator_is_left_alone(dataset):
    import torch

    before = torch.get_rng_state()
    config = config_of("torch_dataset", {"batch": 5}, dataset=dataset)
    check_reader(config, workers=(2,))
    with reader_main(config, "train") as reader:
        draws = np.concatenate(values([*reader, *reader], "torch"))
    assert len(np.unique(draws)) == 48
    assert torch.equal(torch.get_rng_state(), before)


@needs("PIL")
def test_values_become_arrays_of_their_own():
    import torch
    from PIL import Image

    stored = torch.ones(2, requires_grad=True)
    samples = [(Image.new("RGB", (3, 2), "red"), stored, {"half": stored.bfloat16()}, "text")]
    [sample] = read(config_of("torch_dataset", dataset=samples, fields=["image", "x", "more", "label"]))
    assert sample["image"].tolist() == [[[255, 0, 0]] * 3] * 2
    assert (sample["more"]["half"].dtype, sample["label"]) == (np.float32, "text")
    sample["x"][:] = 7
    assert stored.tolist() == [1, 1]


def test_a_bad_sample_is_named_or_skipped(caplog):
    config = config_of("torch_dataset", dataset=Noisy, options={"count": 30}, on_error="skip")
    assert len(read(config)) == 29
    assert "Noisy[20]" in caplog.text


def test_mistakes():
    import torch

    for keys, message in (
        ({"dataset": torch.nn.ReLU().parameters()}, "needs __len__ and __getitem__"),
        ({"dataset": Noisy(), "options": {"count": 1}}, "Pass its class"),
        ({"dataset": [(1, 2)]}, "name the values with `fields`"),
    ):
        with pytest.raises(ConfigError, match=message):
            read(config_of("torch_dataset", **keys))


def test_only_a_dataset_that_draws_nothing_can_be_cached():
    import torch

    plain = config_of("torch_dataset", "cache", dataset=torch.utils.data.TensorDataset(torch.arange(3)), fields=["x"])
    assert values(read(plain)) == [0, 1, 2]
    with pytest.raises(ConfigError, match="draws random numbers"):
        read(config_of("torch_dataset", "cache", dataset=Noisy()))


class Batched:
    """It tells how its samples were asked for."""

    def __init__(self, noise=False):
        self.noise, self.epoch = noise, None

    def __len__(self):
        return 8

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index, together=False):
        return {"x": np.random.random() if self.noise else index, "together": together, "epoch": self.epoch}

    def __getitems__(self, indices):
        return [self.__getitem__(index, True) for index in indices]


def test_getitems_serves_unless_it_draws_and_set_epoch_reaches_the_workers():
    import torch

    subset = torch.utils.data.Subset(Batched(), range(8))
    with reader_main(config_of("torch_dataset", {"batch": 8}, dataset=subset, num_workers=1), "train") as reader:
        batches = [*reader, *reader]
    assert (values(batches, "epoch"), values(batches, "together")) == ([[0] * 8, [1] * 8], [[True] * 8] * 2)
    config = config_of("torch_dataset", {"batch": 3}, dataset=Batched(noise=True))
    assert not any(batch["together"].any() for batch in read(config))
    check_reader(config, workers=[2])


def test_an_iterable_dataset_is_a_stream():
    import torch

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ((torch.tensor(n), torch.rand(2)) for n in range(9))

    config = config_of("torch_dataset", {"batch": 4}, dataset=Stream(), fields=["x", "noise"])
    assert values(read(config)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]
    check_reader(config, workers=[1])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "YCbCr", "L", "LA", "1"])
def test_the_image_is_rgb_whatever_its_mode_and_a_mask_keeps_its_ids(mode):
    from PIL import Image

    image, mask = Image.new("RGB", (4, 2), "red").convert(mode), Image.new("P", (4, 2), 7)
    [sample] = read(config_of("torch_dataset", dataset=[(image, mask)], fields=["image", "mask"]))
    assert np.array_equal(sample["image"], np.array(image.convert("RGB"))) and sample["mask"].tolist() == [[7] * 4] * 2


@needs("datasets")
@pytest.mark.parametrize(
    "form", [lambda rows: rows, lambda rows: rows.with_format("torch"), lambda rows: rows.to_iterable_dataset()]
)
def test_a_hugging_face_data_set_is_read_as_it_is(form):
    import datasets

    rows = form(datasets.Dataset.from_dict({"x": [[n, -n] for n in range(5)], "text": list("abcde")}))
    config = config_of("torch_dataset", {"batch": 5}, dataset=rows)
    [batch] = read(config)
    assert (batch["x"][:, 1].tolist(), batch["text"]) == ([0, -1, -2, -3, -4], list("abcde"))
    check_reader(config, workers=[1])
