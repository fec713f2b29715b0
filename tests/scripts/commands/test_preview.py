import base64
import json
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

from feedline.scripts.cli import main
from support import config_of, encoded, picture, write_label_list

PAGES = """
import numpy as np

def pages():
    for count in (2, 0, 1):
        shrink = np.zeros((20, 40), np.float32)
        shrink[5:10, 10:30] = 1
        yield {
            "image": np.full((3, 20, 40), count / 4, np.float32),
            "polygons": [np.float32([[1, 2], [30, 2], [30, 9 + n], [1, 9]]) for n in range(count)],
            "texts": ["<b>", "###"][:count],
            "ignore": np.array([False, True][:count], bool),
            "shrink_map": shrink,
            "shrink_mask": 1 - shrink,
            "threshold_map": 0.3 + 0.4 * shrink[None],
            "threshold_mask": shrink,
        }
"""


class Page(HTMLParser):
    """The elements of a page, each as its attributes plus `tag` and `text`."""

    def __init__(self, text):
        super().__init__()
        self.elements, self._open = [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append({**dict(attributes), "tag": tag, "text": ""})
        self._open = True

    def handle_endtag(self, tag):
        self._open = False

    def handle_data(self, data):
        if self._open:
            self.elements[-1]["text"] += data

    def all(self, tag, key="text"):
        return [element.get(key) for element in self.elements if element["tag"] == tag]

    def images(self, name="image"):
        sources = [e["src"] for e in self.elements if e["tag"] == "img" and e["alt"] == name]
        files = [np.frombuffer(base64.b64decode(source.partition(",")[2]), np.uint8) for source in sources]
        return [cv2.cvtColor(cv2.imdecode(file, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA) for file in files]


@pytest.fixture
def preview(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(config, *arguments):
        (tmp_path / "c.yml").write_text(json.dumps(config, default=str, ensure_ascii=False), encoding="utf-8")
        assert main(["preview", "-c", "c.yml", *arguments]) == 0
        return Page((tmp_path / "preview.html").read_text(encoding="utf-8"))

    return run


IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@pytest.mark.parametrize(
    "steps",
    [
        [],
        ["decode_image"],
        ["decode_image", "to_tensor", {"batch": 3}],
        ["decode_image", {"normalize": IMAGENET}, {"batch": 2}, {"multiprocess": 1}],
        [{"decode_image": {"color": "bgr"}}, {"batch": 2}, {"normalize": {**IMAGENET, "layout": "HWC"}}],
        ["decode_image", {"normalize": {"mean": 127, "std": 64, "scale": 1}}, {"batch": 3}, {"batch": 1}],
    ],
)
def test_the_original_pixels_come_back(preview, tmp_path, steps):
    page = preview(config_of("label_list", *steps, path=write_label_list(tmp_path, "abc")))
    assert page.all("h2") == ["a", "b", "c"]
    for number, image in enumerate(page.images()):
        assert np.array_equal(image[..., :3], picture(seed=number))
    assert number == 2


@pytest.mark.parametrize("options", [{}, {"loss": "attention"}, {"pad_value": 0}])
def test_labels_are_decoded_in_any_script_and_stay_text(preview, tmp_path, options):
    labels = ["你好", "مرحبا", "नमस्ते", '<script>"&amp;</h2>']
    encode = {"encode_text": {"characters": "".join(sorted(set("".join(labels)))), **options}}
    page = preview(config_of("label_list", encode, {"batch": 3}, path=write_label_list(tmp_path, labels)))
    assert page.all("h2") == labels
    assert not page.all("script")
    assert all(e[key].startswith("data:") for e in page.elements for key in ("src", "href") if key in e)


def test_count_epoch_and_class_names(preview, tmp_path):
    for name in "abcdefgh":
        (tmp_path / "pets" / name).mkdir(parents=True)
        (tmp_path / "pets" / name / "0.png").write_bytes(encoded(picture()))
    config = config_of("image_folder", "shuffle", {"decode_image": {"color": "gray"}}, {"batch": 3}, path="pets")
    first = preview(config).all("h2")
    assert sorted(first) == [f"{name} ({number})" for number, name in enumerate("abcdefgh")]
    assert preview(config, "-n", "4").all("h2") == first[:4]
    assert preview(config, "--epoch", "1").all("h2") != first


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [{"batch": {"batch_size": 3, "lists": ["polygons", "texts", "ignore"]}}],
        [{"batch": {"batch_size": 3, "lod": ["polygons", "texts", "ignore"]}}],
        [{"batch": {"batch_size": 3, "pad": ["polygons", "ignore"], "lists": ["texts"]}}],
    ],
)
def test_polygons_and_maps_are_overlaid(preview, tmp_path, steps):
    (tmp_path / "pages.py").write_text(PAGES)
    page = preview(config_of("pages.py,pages", *steps))
    assert [image[0, 0, 0] for image in page.images()] == [128, 0, 64]
    assert page.all("polygon", "class") == ["kept", "ignored", "kept"]
    assert page.all("polygon", "points")[1] == "1.0 2.0 30.0 2.0 30.0 10.0 1.0 9.0"
    assert page.all("title")[1:] == ["<b>", "###", "<b>"]
    for name in ("shrink_map", "shrink_mask", "threshold_map", "threshold_mask"):
        opacity = page.images(name)[0][..., 3]
        assert np.count_nonzero(opacity) == np.count_nonzero(opacity[5:10, 10:30]) == 100
        assert name in page.all("input", "id")


def test_a_detection_chain_shows_its_targets_where_its_polygons_are(preview, tmp_path):
    boxes = [
        {"transcription": "文字", "points": [[2, 2], [18, 2], [18, 16], [2, 16]]},
        {"transcription": "###", "points": [[24, 4], [36, 4], [36, 14], [24, 14]]},
    ]
    batch = {"batch": {"batch_size": 1, "lod": ["polygons", "texts", "ignore"]}}
    steps = ["decode_polygons", "decode_image", {"resize_for_detection": {"size": [40, 80]}}, "db_targets"]
    path = write_label_list(tmp_path, [json.dumps(boxes)])
    page = preview(config_of("label_list", *steps, "normalize", batch, path=path))
    assert page.all("polygon", "class") == ["kept", "ignored"]
    assert page.all("polygon", "points")[0] == "4.0 4.0 36.0 4.0 36.0 32.0 4.0 32.0"
    shrunk, masked = (page.images(name)[0][18, [20, 60], 3] > 0 for name in ("shrink_map", "shrink_mask"))
    assert (shrunk.tolist(), masked.tolist()) == ([True, False], [False, True])


def test_renamed_fields_classes_and_several_crops(preview, tmp_path):
    steps = ["decode_image", {"five_crop": 10}, "normalize", {"encode_class": {"classes": ["up", "down"]}}]
    rename = {"rename": {"columns": {"image": "x", "label": "y"}}}
    page = preview(config_of("label_list", *steps, rename, {"batch": 1}, path=write_label_list(tmp_path, ["down"])))
    crops = [e for e in page.elements if e["tag"] == "img"]
    assert len(crops) == 5
    assert np.array_equal(page.images(crops[0]["alt"])[0][..., :3], picture()[:10, :10])
    assert page.all("h2") == ["down (1)"]


def test_samples_without_an_image_are_listed_and_a_guess_is_flagged(preview, tmp_path):
    page = preview(config_of("memory", {"batch": 2}, data={"<i>": ["<u>", "b"], "ids": [[1, 2], [3, 4]]}))
    assert (page.all("dt"), page.all("dd")) == (["<i>", "ids"] * 2, ["<u>", "[1, 2]", "b", "[3, 4]"])
    page = preview(config_of("memory", {"batch": 1}, data={"image": [[[-2.0, 2.0]]]}))
    assert page.images()[0][0, :, 0].tolist() == [0, 255]
    assert "stretched" in page.all("dd")[0]


def test_only_an_html_file_is_overwritten(tmp_path, capsys):
    assert main(["preview", "-c", "c.yml", "--out", str(tmp_path / "c.yml")]) == 1
    assert "must end in .html" in capsys.readouterr().err
