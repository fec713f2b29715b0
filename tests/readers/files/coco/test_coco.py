import json
import logging
import pickle

import numpy as np
import pytest
from PIL import Image

from feedline.readers import Coco, ConfigError, DataError, StateError
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, needs, picture, read, run_feedline

HUGE = 10**15
POINTS = ["nose", "left_eye", "right_eye"]


def document():
    sizes = {30: (20, 40), 10: (24, 30), 20: (20, 20)}
    return {
        "annotations": [
            {
                "id": 1,
                "image_id": 30,
                "category_id": HUGE,
                "bbox": [2, 3, 10, 5],
                "keypoints": [5, 5, 2, 4, 4, 1, 0, 0, 0],
            },
            {"id": 2, "image_id": 10, "category_id": 0, "bbox": [1.5, 1, 2, 2], "iscrowd": 1},
            {"id": 3, "image_id": 30, "category_id": 7, "bbox": [30, 10, 10, 10], "iscrowd": 0},
        ],
        "images": [{"id": key, "file_name": f"é{key}.png", "height": h, "width": w} for key, (h, w) in sizes.items()],
        "categories": [{"id": HUGE, "name": "猫", "keypoints": POINTS}, {"id": 0, "name": "a"}, {"id": 7, "name": "b"}],
    }


@pytest.fixture
def coco(tmp_path):
    """Makes a config for a document, or for a file's bytes."""
    for image in document()["images"]:
        (tmp_path / image["file_name"]).write_bytes(encoded(picture(image["height"], image["width"])))

    def config(content, *steps, name="a.json", **options):
        data = content if isinstance(content, bytes) else json.dumps(content, ensure_ascii=False).encode()
        (tmp_path / name).write_bytes(data)
        return config_of("coco", *steps, path=str(tmp_path / name), root=str(tmp_path), **options)

    return config


def changed(member, row, **values):
    made = document()
    made[member][row].update(values)
    return made


def lists(config, field):
    return [np.asarray(sample[field]).tolist() for sample in read(config)]


def test_the_fields(coco):
    config = coco(document())
    first, _, empty = read(config)
    assert list(first) == ["image", "boxes", "labels", "crowd", "image_id"]
    assert lists(config, "boxes") == [[[2, 3, 12, 8], [30, 10, 40, 20]], [[1.5, 1, 3.5, 3]], []]
    assert lists(config, "labels") == [[2, 1], [0], []]
    assert lists(config, "crowd") == [[False, False], [True], []]
    assert lists(config, "image_id") == [30, 10, 20]
    assert (empty["boxes"].shape, empty["boxes"].dtype) == ((0, 4), np.float32)
    reader = Coco(config["TrainReader"]["path"])
    assert (reader.category_ids, reader.classes) == ([0, 7, HUGE], ["a", "b", "猫"])


@pytest.mark.parametrize("batch", [{"pad": ["boxes", "labels", "crowd"]}, {"lod": ["boxes", "labels", "crowd"]}])
def test_it_conforms_with_images_that_have_no_boxes(coco, batch):
    steps = "shuffle", "decode_image", {"random_resized_crop": 16}, {"batch": {"batch_size": 2, **batch}}
    check_reader(coco(document(), *steps), workers=[1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("ascii_only", [False, True])
def test_the_way_it_was_saved_makes_no_difference(coco, encoding, line_end, ascii_only):
    text = json.dumps({"info": "é猫", **document()}, indent=2, ensure_ascii=ascii_only, sort_keys=ascii_only) + "\n"
    config = coco(text.replace("\n", line_end).encode(encoding), keypoints=True)
    for field in ("boxes", "labels", "keypoints"):
        assert lists(config, field) == lists(coco(document(), name="b.json", keypoints=True), field)


def test_ids_may_be_text_and_tools_may_mix_the_two(coco):
    assert lists(coco(changed("annotations", 1, image_id="10", category_id=0.0)), "labels")[1] == [0]
    assert lists(coco(changed("images", 1, id=10.0)), "image_id") == [30, 10, 20]
    made = changed("annotations", 1, image_id="é")
    made["images"][1]["id"] = "é"
    assert [(s["image_id"], len(s["boxes"])) for s in read(coco(made, "decode_image"))] == [
        ("30", 2),
        ("é", 1),
        ("20", 0),
    ]


def test_one_map_serves_a_split_that_lacks_a_category(coco):
    train = coco(document(), name="train.json")["TrainReader"]["path"]
    val = document()
    del val["categories"][1], val["annotations"][1]
    for classes in (train, [0, 7, HUGE], ["a", "b", "猫"]):
        assert lists(coco(val, classes=classes), "labels")[0] == [2, 1]
    with pytest.raises(ConfigError, match=r"`classes` lacks.*猫"):
        read(coco(val, classes=["a", "b"]))


def test_a_state_is_refused_after_the_annotations_changed(coco):
    state = reader_main(coco(document()), "train").state_dict()
    with pytest.raises(StateError):
        reader_main(coco(changed("annotations", 0, bbox=[1, 1, 2, 2])), "train").load_state_dict(state)


def test_empty_images_are_dropped_on_request_and_counted(coco, caplog):
    assert lists(coco(document(), drop_empty=True), "image_id") == [30, 10]
    assert "1 images without a box" in caplog.text


@pytest.mark.parametrize(
    ("box", "kept", "remark"),
    [
        ([35, -2, 10, 5], [[35, 0, 40, 3]], "box outside its image, clipped"),
        *(
            (box, [], "box without area, ignored")
            for box in ([5, 5, 0, 3], [5, 5, -2, 3], [50, 5, 2, 2], [1, 1, float("nan"), 2])
        ),
    ],
)
def test_a_bad_box_is_counted_and_its_image_stays(coco, box, kept, remark, caplog):
    reader = reader_main(coco(changed("annotations", 0, bbox=box)), "train")
    first = next(iter(list(reader)))
    assert first["boxes"].tolist() == [*kept, [30, 10, 40, 20]]
    assert first["labels"].tolist() == [2] * len(kept) + [1]
    assert reader.notes == {remark: 1}
    assert "in the images 30" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed("images", 1, id=30), "share an id.*: 30"),
        (changed("categories", 1, id=7), "id 7 is both 'a' and 'b'"),
        (changed("annotations", 0, category_id=8), "`categories` lacks: 8"),
        (changed("annotations", 0, bbox=[1, 2, 3]), r"a\.json:1: .*\[x, y, width, height\]"),
        (changed("images", 0, file_name=None), "needs an id and a file_name"),
        (changed("images", 0, file_name="b.png"), "no image file at .*b.png"),
        (changed("images", 0, height=40, width=20), "image 30 is 20 x 40.*state 40 x 20"),
        (json.dumps(document(), indent=1).encode()[:90], r"a\.json:\d+: the file is cut short"),
        (json.dumps(document()).encode() * 2, "More follows"),
        (b"", "cut short"),
        (document()["annotations"], "is a list"),
        ({"shapes": []}, "no COCO file"),
    ],
    ids=range(12),
)
def test_what_is_wrong_is_named(coco, content, message):
    with pytest.raises(DataError, match=message):
        read(coco(content, "decode_image"))


@pytest.mark.parametrize(("values", "words"), [({"image_id": 99}, "left out: 99"), ({"id": 3}, "repeated: 3")])
def test_stray_and_repeated_annotations_are_named(coco, values, words, caplog):
    with caplog.at_level(logging.WARNING):
        assert lists(coco(changed("annotations", 1, **values)), "labels")[0] == [2, 1]
    assert words in caplog.text


def test_check_finds_a_box_outside_its_image(coco, tmp_path):
    (tmp_path / "a.yml").write_text(json.dumps(coco(changed("annotations", 0, bbox=[35, 2, 10, 5]), "decode_image")))
    assert "box outside its image" in run_feedline("check", "-c", tmp_path / "a.yml", "-w", 0).stdout


def test_an_exif_turn_that_the_boxes_lack_is_caught(coco, tmp_path):
    tags = Image.Exif()
    tags[274] = 6
    Image.fromarray(picture(20, 40)).save(tmp_path / "é30.png", "JPEG", exif=tags)
    with pytest.raises(ConfigError, match="exif: false"):
        read(coco(document(), "decode_image"))
    with pytest.raises(DataError, match="set exif: false"):
        read(coco(document(), {"decode_image": {"exif": True}}))
    [first, *_] = read(coco(document(), {"decode_image": {"exif": False, "min_size": 10}}))
    assert (first["image"].shape, first["boxes"][1].tolist()) == ((10, 20, 3), [15, 5, 20, 10])


def with_areas(sample):
    return {**sample, "areas": (sample["boxes"][:, 2:] - sample["boxes"][:, :2]).prod(axis=1)}


def test_an_object_leaves_with_all_its_values(coco):
    renamed = {"rename": {"columns": {"boxes": "bboxes", "labels": "kinds"}}}
    steps = (
        "decode_image",
        {"map": {"function": with_areas, "spec": {"areas": {"per_object": True}}}},
        renamed,
        {"center_crop": 20},
    )
    [first, *_] = read(coco(changed("annotations", 0, iscrowd=1), *steps, keypoints=True))
    found = [first[name].tolist() for name in ("bboxes", "kinds", "crowd", "areas", "keypoints")]
    assert found == [[[0, 3, 2, 8]], [2], [True], [50], [[[0, 0, 0]] * 3]]


def test_left_and_right_change_places_in_a_mirror(coco):
    steps = "decode_image", {"random_horizontal_flip": {"prob": 1}}
    assert lists(coco(document(), *steps, keypoints=True), "keypoints")[0][0] == [[35, 5, 2], [0, 0, 0], [36, 4, 1]]
    assert lists(coco(document(), *steps, keypoints=True, swap_sides=False), "keypoints")[0][0][1] == [36, 4, 1]


@needs("pycocotools")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_of_every_form_agree_with_pycocotools(coco):
    from pycocotools import mask as tools
    from pycocotools.coco import COCO

    made = document()
    runs = {"size": [20, 40], "counts": [45, 5, 15, 5, 730]}
    packed = {**runs, "counts": tools.frPyObjects(runs, 20, 40)["counts"].decode()}
    outlines = [[[2, 3, 12, 3.5, 9, 18]], [[1, 1, 5, 1, 5, 5], [20, 8, 45, 8, 30, 19, 25, 12]], runs, packed, []]
    made["annotations"] = [
        {"id": n, "image_id": 30, "category_id": 7, "bbox": [1, 1, 5, 5], "segmentation": outline}
        for n, outline in enumerate(outlines)
    ]
    config = coco(made, "decode_image", {"random_vertical_flip": {"prob": 1}}, masks=True)
    first, second, _ = read(config)
    oracle = COCO(config["TrainReader"]["path"])
    expected = [oracle.annToMask(annotation) for annotation in made["annotations"][:-1]]
    assert all(mask.any() for mask in expected)
    np.testing.assert_array_equal(first["masks"][:, ::-1], [*expected, np.zeros((20, 40))])
    assert second["masks"].shape == (0, 24, 30)
    check_reader(config, workers=[1])


@needs("pycocotools")
@pytest.mark.parametrize(
    "outline",
    [{"size": [9, 9], "counts": [81]}, {"size": [20, 40], "counts": [5, 5]}, [[0, 0, 1e9, 0, 5, 5]], [[1, 2, 3]], "x"],
    ids=range(5),
)
def test_a_bad_outline_is_a_bad_sample(coco, outline):
    with pytest.raises(DataError, match="annotation 1 has a bad `segmentation`"):
        read(coco(changed("annotations", 0, segmentation=outline), masks=True))


def test_what_a_worker_gets_would_be_under_30_mb_for_train2017(coco):
    """At a hundredth of its 118,287 images and 860,001 annotations, with the offsets that outlines need."""
    made = document()
    made["images"] = [{"id": n, "file_name": f"{n:012}.jpg", "height": 480, "width": 640} for n in range(1183)]
    made["annotations"] = [{**made["annotations"][0], "id": n, "image_id": n % 1183} for n in range(8600)]
    assert len(pickle.dumps(Coco(coco(made)["TrainReader"]["path"], keypoints=True))) < 300_000
