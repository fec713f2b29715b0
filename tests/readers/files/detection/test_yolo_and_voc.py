"""YOLO and VOC sets in the layouts that tools export."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from feedline.readers import ConfigError, DataError, DecodeImage, RandomHorizontalFlip, Voc, Yolo
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, picture, read

PNG, LINE, BOX = encoded(picture(20, 40)), "1 0.5 0.25 0.5 0.3\n", [10, 2, 30, 8]
NAMES = "names: [cat, no]\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def pairs(image, label, parts=("train", "val")):
    """An image and its labels for each part, both named like it."""
    return {form.format(part): content for part in parts for form, content in ((image, PNG), (label, LINE))}


BY_KIND = pairs("images/{0}/{0}.png", "labels/{0}/{0}.txt")
BY_PART = pairs("{0}/images/{0}.png", "{0}/labels/{0}.txt", ("train", "valid"))
LAYOUTS = {
    "ultralytics": {
        **BY_KIND,
        "a.yaml": "path: ../x/set\ntrain: images/train\nval: [images/val]\nnames: {1: no, 0: cat}",
    },
    "roboflow": {**BY_PART, "data.yaml": f"train: ../train/images\nval: ../valid/images\ntest:\n{NAMES}"},
    "moved": {**BY_PART, "data.yaml": f"train: C:\\me\\set\\train\\images\nval: /content/set/valid\n{NAMES}"},
    "bare": {**BY_PART, "classes.txt": "\ufeffcat\r\nno\r\n\r\n"},
    "cvat": {
        **BY_KIND,
        **{f"{part}.txt": f"data/images/{part}/{part}.png\n" for part in ("train", "val")},
        "data.yaml": f"path: .\ntrain: train.txt\nValidation: val.txt\n{NAMES}",
    },
    "darknet": {
        **pairs("obj_{0}_data/{0}.PNG", "obj_{0}_data/{0}.txt"),
        **{f"{part}.txt": f"data/obj_{part}_data/{part}.PNG\n" for part in ("train", "val")},
        "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names\n",
        "obj.names": "cat\nno\n",
    },
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_mode_picks_its_part_of_any_yolo_layout(layout, zipped, tmp_path):
    path = write(tmp_path / "set", LAYOUTS[layout])
    path = shutil.make_archive(tmp_path / "packed", "zip", path) if zipped else path
    for mode, name in (("train", "train"), ("eval", "val")):
        [sample] = reader = Yolo(path, mode=mode)
        assert sample["path"].replace("\\", "/").rpartition("/")[2].startswith(name)
        assert (sample["boxes"].tolist(), sample["labels"].tolist(), reader.classes) == ([BOX], [1], ["cat", "no"])
    with pytest.raises(ConfigError, match="no part called 'test'"):
        Yolo(path, mode="test")


def one_yolo(folder, label, settings=NAMES, image=PNG, **options):
    return Yolo(write(folder, {"images/a.png": image, "labels/a.txt": label, "data.yaml": settings}), **options)


@pytest.mark.parametrize(
    "label",
    [
        LINE * 2,
        "\ufeff1\t.5  .25 5e-1 0.3 \r\n\r\n",
        LINE.encode("utf-16"),
        "1.0 0.5 0.25 0.5 0.3 7",
        "1 .25 .1 .75 .1 .5 .4",
    ],
)
def test_a_label_file_as_tools_write_it(label, tmp_path):
    [sample] = one_yolo(tmp_path, label)
    assert (sample["boxes"].tolist(), sample["labels"].tolist()) == ([BOX], [1])


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("1 20 5 20 6", "not pixels"),
        ("1 nan 0.5 0.5 0.5", "shares"),
        ("2 0.5 0.5 0.5 0.5", "from 0 to 1"),
        ("cat 0.5 0.5 0.5 0.5", "expected numbers"),
        ("1 0,5 0,5 0,5 0,5", "decimal points"),
        ("1 0.5 0.5 0.5 0.5 0.5 0.5 2", "kpt_shape"),
    ],
)
def test_a_bad_line_is_named(label, cause, tmp_path):
    with pytest.raises(DataError, match=rf"a\.txt:2: .*{cause}"):
        list(one_yolo(tmp_path, LINE + label))


def test_images_without_labels(tmp_path):
    with pytest.raises(ConfigError, match="none of the 1 images has a label file"):
        Yolo(write(tmp_path, {"images/b.png": PNG}))
    first, second = reader = one_yolo(tmp_path, "0 0.9 0.5 0.4 1.001\n1 0.5 0.5 0 0")
    assert (first["boxes"].tolist(), second["boxes"].shape, second["labels"].shape) == ([[28, 0, 40, 20]], (0, 4), (0,))
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(ConfigError, match="is gone"):
        list(reader)


def test_a_download_entry_is_not_run(tmp_path):
    with pytest.raises(ConfigError, match="never run"):
        one_yolo(tmp_path, LINE, f"train: /elsewhere/images\ndownload: open(r'{tmp_path}/ran', 'w')")
    assert not (tmp_path / "ran").exists()


def test_polygons_and_keypoints_follow_a_flip(tmp_path):
    def flipped(*arguments, **options):
        return next(iter(RandomHorizontalFlip(DecodeImage(one_yolo(tmp_path, *arguments, **options)), prob=1)))

    polygons = flipped(LINE + "0 0 0 0.5 0 0 1", polygons=True)["polygons"]
    assert [p.tolist() for p in polygons] == [[[30, 2], [10, 2], [10, 8], [30, 8]], [[40, 0], [20, 0], [40, 20]]]
    posed = LINE.strip() + " 0.25 0.5 2 0.1 0.1 0", NAMES + "kpt_shape: [2, 3]\nflip_idx: [1, 0]"
    assert flipped(*posed, keypoints=True)["keypoints"].tolist() == [[[0, 0, 0], [30, 10, 2]]]
    assert flipped(*posed)["boxes"].tolist() == [BOX]


def test_yolos_shares_are_of_the_upright_photo(tmp_path):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    Image.new("RGB", (20, 40)).save(file, "JPEG", exif=exif)
    [sample] = DecodeImage(reader := one_yolo(tmp_path, LINE, image=file.getvalue()))
    assert (sample["image"].shape, sample["boxes"].tolist()) == ((20, 40, 3), [BOX])
    with pytest.raises(ConfigError, match="in the reader"):
        DecodeImage(reader, exif=False)
    [stored] = DecodeImage(one_yolo(tmp_path, LINE, image=file.getvalue(), exif=False))
    assert (stored["image"].shape, stored["boxes"].tolist()) == ((40, 20, 3), [[5, 4, 15, 16]])


@pytest.mark.parametrize(("settings", "label"), [(NAMES, 0), ("nc: 2", 1), ("task: detect", 1)])
def test_classes_renumbers_by_name_or_names_the_numbers(settings, label, tmp_path):
    [sample] = one_yolo(tmp_path, LINE, settings, classes=["no", "dog", "cat"])
    assert sample["labels"].tolist() == [label]


def xml(*names, start="", corners=(11, 3, 30, 8), size=(40, 20)):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*corners)
    part = f"<part><name>head</name>{box}</part>"
    objects = "".join(f"<object>{part}<name> {name}\n</name><difficult>1</difficult>{box}</object>" for name in names)
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"{start}<annotation><filename>old.jpg</filename>{sides}{objects}</annotation>"


@pytest.mark.parametrize(
    ("annotation", "image", "more"),
    [
        ("Annotations/{0}.xml", "JPEGImages/{0}.png", {f"ImageSets/Main/{p}.txt": p for p in ("train", "val")}),
        ("{0}/{0}.xml", "{0}/{0}.png", {}),
        ("annotations/{0}/{0}.xml", "images/{0}/{0}.PNG", {}),
    ],
)
def test_voc_gives_eval_the_numbers_of_training(annotation, image, more, tmp_path):
    files = {annotation.format("train"): xml("dog", "cat"), annotation.format("val"): xml("dog")}
    write(tmp_path, {**files, **more, image.format("train"): PNG, image.format("val"): PNG})
    config = config_of("voc", "decode_image", path=str(tmp_path))
    config["EvalReader"] = config["TrainReader"]
    [train], [held_out] = read(config), read(config, "eval")
    assert (train["boxes"].tolist(), train["labels"].tolist(), train["difficult"].all()) == ([BOX] * 2, [1, 0], True)
    assert (held_out["image_id"], held_out["labels"].tolist()) == ("val", [1])


@pytest.mark.parametrize(
    "content",
    [
        xml("猫", start='<?xml version="1.0" encoding="GB2312"?>').encode("gbk"),
        xml("猫", start='<?xml version="1.0" encoding="utf-16"?>').encode("utf-16"),
        xml("猫", start='\ufeff\r\n<?xml version="1.0"?>', corners=("30.0", 8, " 11 ", 3), size=(0, 0)),
    ],
    ids=["gbk", "utf-16", "untidy"],
)
def test_voc_files_as_tools_write_them(content, tmp_path):
    reader = Voc(write(tmp_path, {"a.xml": content, "old.jpg": PNG}))
    assert (next(iter(DecodeImage(reader)))["boxes"].tolist(), reader.classes) == ([BOX], ["猫"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (xml("&a;", start='<!DOCTYPE annotation [<!ENTITY a "cat">]>'), "entity"),
        (xml("cat")[:-9], "cut short"),
        (xml("cat", corners=("1,5", 1, 2, 2)), "xmin must be a number"),
        (xml("cat", corners=(0.1, 0.1, 0.5, 0.5)), "shares"),
        (xml("cat", size=(80, 40)), "annotations state 40 x 80"),
        ("<annotations/>", "Export the set as VOC"),
    ],
)
def test_a_bad_voc_file_is_named(content, cause, tmp_path):
    with pytest.raises(DataError, match=rf"a\.xml.*{cause}"):
        list(DecodeImage(Voc(write(tmp_path, {"a.xml": content, "a.png": PNG}))))


def test_a_folder_of_whole_voc_sets_is_refused(tmp_path):
    write(
        tmp_path / "VOC2007", {"Annotations/a.xml": xml("cat"), "JPEGImages/a.png": PNG, "ImageSets/Main/val.txt": "a"}
    )
    with pytest.raises(ConfigError, match="VOC2007"):
        Voc(tmp_path)


@pytest.mark.parametrize("reader", ["yolo", "voc"])
def test_the_readers_conform_and_their_data_may_move(reader, tmp_path):
    files = {
        f"{n}.{end}": content for n in range(5) for end, content in (("png", PNG), ("txt", LINE), ("xml", xml("a")))
    }
    configs = [config_of(reader, "shuffle", "decode_image", path=str(write(tmp_path / at, files))) for at in "ab"]
    check_reader(configs[0], workers=[1])
    reader_main(configs[1], "train").load_state_dict(reader_main(configs[0], "train").state_dict())
    assert np.array_equal(read(configs[1])[0]["boxes"], [BOX])
