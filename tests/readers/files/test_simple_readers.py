import os

import numpy as np
import pytest

from feedline.readers import ConfigError, ImageFolder
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, picture, read, values, write_label_list


def test_label_lists_are_read_in_turn(tmp_path):
    first, second = write_label_list(tmp_path, ["a", "b c"]), write_label_list(tmp_path, ["é"], "more.txt")
    config = config_of("label_list", path=[second, first], root=tmp_path)
    samples = read(config)
    assert [sample["label"] for sample in samples] == ["é", "a", "b c"]
    assert samples[2]["image"] == (tmp_path / "1.png").read_bytes()
    check_reader(config)


def test_class_numbers_and_paths(tmp_path):
    path = write_label_list(tmp_path, [3, 1])
    [batch] = read(config_of("label_list", {"batch": 2}, path=path, root=tmp_path, label_type="int", with_path=True))
    assert (batch["label"].tolist(), batch["path"]) == ([3, 1], [str(tmp_path / "0.png"), str(tmp_path / "1.png")])


def make_images(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(picture()))


def test_class_folders(tmp_path):
    make_images(tmp_path, "dog/deep/1.png", "cat/2.png", "cat/1.png")
    config = config_of("image_folder", path=tmp_path)
    assert [(s["path"], s["label"]) for s in read(config)] == [
        (os.path.join(tmp_path, "cat/1.png"), 0),
        (os.path.join(tmp_path, "cat/2.png"), 0),
        (os.path.join(tmp_path, "dog/deep/1.png"), 1),
    ]
    assert ImageFolder(tmp_path).classes == ["cat", "dog"]
    check_reader(config)


def test_plain_images_have_paths_and_no_labels(tmp_path):
    make_images(tmp_path, "b.png", "a.png")
    assert read(config_of("image_folder", path=tmp_path))[0] == {
        "image": encoded(picture()),
        "path": str(tmp_path / "a.png"),
    }


@pytest.mark.parametrize("data", [{"x": np.zeros((3, 2))}, {"x": [np.zeros(2)] * 3}, [{"x": np.zeros(2)}] * 3])
def test_a_map_cannot_change_memory(data):
    def bump(sample):
        sample["x"] += 1
        return sample

    reader = reader_main(config_of("memory", {"map": bump}, data=data), "train")
    assert values(reader) == values(reader) == [[1, 1]] * 3


def test_memory_fields_must_be_equally_long():
    with pytest.raises(ConfigError, match="one length"):
        read(config_of("memory", data={"x": [1], "y": [1, 2]}))


def test_a_generator_may_reuse_its_buffer_and_take_options_and_the_epoch():
    def generate(count, epoch):
        buffer = np.zeros(1)
        for number in range(count):
            buffer[0] = number + 10 * epoch
            yield buffer, "text"

    reader = reader_main(config_of(generate, {"batch": 3}, count=3, fields=["x", "y"]), "train")
    assert values(reader) + values(reader) == [[[0], [1], [2]], [[10], [11], [12]]]


def test_generator_mistakes():
    with pytest.raises(ConfigError, match="name the values with `fields`"):
        read(config_of("generator", function=lambda: [(1, 2)]))
    with pytest.raises(ConfigError, match="expected a function, not <list_iterator"):
        read(config_of("generator", function=iter([])))


def test_memory_takes_an_npz_file(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(6))
    with np.load(tmp_path / "data.npz") as data:
        reader = reader_main(config_of("memory", {"batch": 3}, data=data, num_workers=2), "train")
    with reader:
        assert values(reader) == [[0, 1, 2], [3, 4, 5]]
