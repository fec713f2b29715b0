import os
import unicodedata

import pytest

from feedline.readers import ConfigError, DataError, ImageFolder
from support import config_of, encoded, picture, read


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(picture()))
    return root


def listing(root, **options):
    samples = read(config_of("image_folder", path=root, **options))
    return [(sample["path"].removeprefix(f"{root}{os.sep}"), sample.get("label")) for sample in samples]


def test_hidden_and_foreign_entries_are_passed_over(tmp_path, caplog):
    make(tmp_path, "cat/1.JPG", "dog/2.jpeg", "dog/3.JFIF", "README.md", "cat/Thumbs.db", "cat/._1.JPG", ".DS_Store")
    make(tmp_path, ".ipynb_checkpoints/1.png", "dog/.ipynb_checkpoints/2.png", "__MACOSX/cat/1.png", "@eaDir/1.jpg")
    assert listing(tmp_path) == [("cat/1.JPG", 0), ("dog/2.jpeg", 1), ("dog/3.JFIF", 1)]
    assert not caplog.text


def test_a_wrong_extension_is_decoded_by_content(tmp_path):
    [sample] = read(config_of("image_folder", "decode_image", path=make(tmp_path, "really-a-png.jpg")))
    assert (sample["image"] == picture()).all()


def test_images_that_cannot_be_decoded_are_refused_unless_they_were_converted(tmp_path, caplog):
    make(tmp_path, "ant/notes.txt", "cat/1.png", "cat/1.dng", "cat/2.HEIC", "cat/3.heic")
    with pytest.raises(ConfigError, match=r"2 images such as 'cat/2.HEIC'.*skip_unsupported"):
        listing(tmp_path)
    assert listing(tmp_path, skip_unsupported=True) == [("cat/1.png", 0)]
    assert "'ant' has no images, so it gets no class number" in caplog.text
    assert len(listing(make(tmp_path, "cat/2.jpg", "cat/3.heic.jpg"))) == 3


@pytest.mark.parametrize("folders", ["train/a test/a", "Training Validation", "a/train a/val2017", "train/a train/b"])
def test_splits_are_not_read_as_classes(folders, tmp_path):
    make(tmp_path, *(f"{folder}/1.png" for folder in folders.split()))
    with pytest.raises(ConfigError, match=r"holds (only )?the split"):
        listing(tmp_path)


def test_classes_may_be_named_like_splits(tmp_path):
    assert len(listing(make(tmp_path, "bus/1.png", "train/1.png", "test tube/1.png"))) == 3
    assert len(listing(make(tmp_path, "test/1.png"), classes=["bus", "train", "test tube", "test"])) == 4


def test_numbered_folders_need_their_order(tmp_path):
    make(tmp_path, *(f"{number}/1.png" for number in range(11)))
    with pytest.raises(ConfigError, match="class_order"):
        listing(tmp_path)
    assert dict(listing(tmp_path, class_order="numeric"))["10/1.png"] == 10
    assert dict(listing(tmp_path, class_order="text"))["10/1.png"] == 2


def test_a_subclass_reads_other_media(tmp_path):
    class Sounds(ImageFolder):
        field, suffixes, noun, unsupported_suffixes = "audio", (".wav",), "sounds", ()

    [sample] = Sounds(make(tmp_path, "cat/1.WAV", "cat/cover.png", "cat/cover.heic"))
    assert list(sample) == list(Sounds(tmp_path).spec) == ["audio", "label", "path"]


def test_one_class_map_serves_all_splits(tmp_path):
    train, test = make(tmp_path / "train", "ant/1.png", "bée/1.png", "cat/1.png"), tmp_path / "eval"
    decomposed = unicodedata.normalize("NFD", "bée/2.png")
    make(test, decomposed, "cat/2.png")
    (tmp_path / "classes.txt").write_bytes("ant\r\nbée \r\n\r\ncat".encode("utf-8-sig"))
    for classes in (train, str(train), tmp_path / "classes.txt", ["ant", "bée", "cat"]):
        assert listing(test, classes=classes) == [(decomposed, 1), ("cat/2.png", 2)]
    with pytest.raises(ConfigError, match=r"the folders \['ant'\] are not among `classes`"):
        listing(train, classes=test)


def test_class_names_may_be_numbers(tmp_path):
    assert listing(make(tmp_path, "2/a.png", "10/b.png"), classes=[2, 10]) == [("10/b.png", 1), ("2/a.png", 0)]
    with pytest.raises(ConfigError, match="a class twice"):
        listing(tmp_path, classes=[2, 10, "2"])


def test_an_image_beside_the_class_folders(tmp_path):
    make(tmp_path, "cat/1.png", "stray.png")
    with pytest.raises(ConfigError, match=r"'stray.png' is in no class folder.*labels: false"):
        listing(tmp_path)
    assert listing(tmp_path, labels=False) == [("cat/1.png", None), ("stray.png", None)]


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    root = make(tmp_path / "set", "cat/1.png")
    (root / "dog").symlink_to(make(tmp_path / "elsewhere", "2.png"))
    (root / "cat" / "up").symlink_to(root)
    assert listing(root) == [("cat/1.png", 0), ("dog/2.png", 1)]
    (root / "cat" / "broken.png").symlink_to(tmp_path / "gone")
    with pytest.raises(DataError, match=r"broken\.png: the file is a broken link"):
        listing(root)


def test_a_folder_without_images(tmp_path):
    with pytest.raises(ConfigError, match="no images here"):
        listing(make(tmp_path, "notes.txt"))


def test_labels_without_images(tmp_path):
    make(tmp_path, "cat/1.png", "dog/1.png", "dog/2.png")
    assert ImageFolder(tmp_path).read_field("label").tolist() == [0, 1, 1]
    assert ImageFolder(tmp_path).read_field("image") is None
    assert ImageFolder(tmp_path, labels=False).read_field("label") is None
