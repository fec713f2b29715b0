"""What trainers do with a loader, and the defects of PaddleOCR's own that must not come along."""

import json
import os
import string
from collections import Counter

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, StateError
from feedline.registry.conformance import digest
from paddle_recipes import (
    BOXES,
    Tensor,
    box,
    config_with,
    epoch,
    loader_of,
    paddle,  # noqa: F401
    plain,
    section,
    write_lines,
    write_pages,
)
from processes import children, needs_proc

pytestmark = pytest.mark.usefixtures("in_tmp_path", "paddle")
LETTERS = list(string.ascii_lowercase[:20])
FIT = {"RecResizeImg": {"image_shape": [3, 16, 32]}}
SCALES = {"scales": [[64, 16], [64, 32], [70, 50]], "first_bs": 6, "fix_bs": False}


@pytest.fixture
def letters(tmp_path):
    return write_lines(tmp_path, LETTERS)


def labels(loader):
    return [label for batch in epoch(loader) for label in batch[-1]]


def as_rank(monkeypatch, rank, count):
    monkeypatch.setenv("PADDLE_TRAINER_ID", str(rank))
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", str(count))


def test_a_batch_is_a_list_of_tensors_on_the_device(letters):
    loader = loader_of(config_with(section(letters, ["CTCLabelEncode", FIT], "image length valid_ratio img_path", 3)))
    *numbers, paths = next(loader())
    assert [(type(t), t.place, t.numpy().dtype) for t in numbers] == [(Tensor, "cpu", d) for d in ("f4", "i8", "f8")]
    assert paths == [f".{os.sep}lines0.png", f".{os.sep}lines1.png", f".{os.sep}lines2.png"]
    assert (len(loader), len(loader.dataset)) == (7, 20)
    assert not hasattr(loader.batch_sampler, "set_epoch")


def test_runs_repeat_and_a_resumed_one_gets_its_own_epoch(letters):
    config = config_with(section(letters, [], "label", shuffle=True))
    whole, resumed = loader_of(config), loader_of(config)
    orders = []
    for number in (1, 2, 3):
        assert whole.dataset.need_reset
        whole.dataset.reset_data_lines(seed=number, epoch=number)
        orders.append(labels(whole))
    resumed.dataset.reset_data_lines(seed=3, epoch=3)
    assert labels(resumed) == orders[2] == labels(loader_of(config, seed=3))
    assert len(set(map(tuple, orders))) == 3 and all(sorted(order) == LETTERS for order in orders)
    assert labels(loader_of({**config, "Global": {"seed": 7}}, seed=3)) != orders[2]


def test_the_first_seed_of_older_trainers_is_no_epoch_and_they_need_not_rebuild(letters):
    for settings, seed in (({}, 1024), ({"seed": 5}, 5)):
        loader = loader_of(config_with(section(letters, [], "label"), **settings), seed=seed)
        assert (loader.reader.epoch, loader.dataset.need_reset) == (0, False)
    assert loader_of(config_with(section(letters, [], "label", ratio_list=0.5)), seed=1024).dataset.need_reset


def test_a_state_outlasts_the_trainers_reset(letters):
    config = config_with(section(letters, [], "label", shuffle=True))
    loader, other = loader_of(config, seed=2), loader_of(config)
    batches = iter(loader)
    next(batches)
    other.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    other.dataset.reset_data_lines(seed=2, epoch=2)
    assert labels(other) == [label for batch in batches for label in batch[0]]
    with pytest.raises(StateError):
        loader_of(config_with(section(letters, [], "label", shuffle=False))).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("sampler", [None, {"scales": [32], "first_bs": 3}])
def test_ratios_draw_from_each_file_anew_in_training_only(letters, tmp_path, sampler):
    files = [letters, write_lines(tmp_path, list("0123456"), "digits.txt")]
    parts = [section(files, [], "label", sampler=own, ratio_list=[0.25, 1]) for own in (sampler, None)]
    train, evaluation = (loader_of(config_with(*parts), mode) for mode in ("Train", "Eval"))
    epochs = [set(labels(train)) for _ in range(3)]
    assert len(train.dataset) == 12 and all(len(seen) == 12 and seen >= set("0123456") for seen in epochs)
    assert len(set.union(*epochs)) > 14
    assert labels(evaluation) == labels(evaluation)


@pytest.mark.parametrize("sampler", [None, SCALES])
def test_ranks_take_equal_steps_over_one_order(letters, tmp_path, monkeypatch, sampler):
    (tmp_path / "lines3.png").unlink()
    config = config_with(section(letters, [], "label", shuffle=True, sampler=sampler), section(letters, [], "label"))
    monkeypatch.setenv("RANK", "0")  # As a cluster sets it for a whole machine.
    monkeypatch.setenv("WORLD_SIZE", "1")
    ranks = []
    for rank in range(3):
        as_rank(monkeypatch, rank, 3)
        ranks.append([batch[0] for batch in epoch(loader_of(config))])
    assert len({tuple(map(len, batches)) for batches in ranks}) == 1
    assert len({label for batches in ranks for batch in batches for label in batch}) >= (17 if sampler else 19)
    assert len(labels(loader_of(config, "Eval"))) == 19


def test_scaled_batches_follow_the_plan_and_change_with_the_epoch(letters):
    loader = loader_of(config_with(section(letters, [], "image label", sampler=SCALES)))
    first, second = epoch(loader), epoch(loader)
    assert len(loader) == 6
    assert Counter(images.shape for images, _ in first) == {(6, 3, 16, 64): 2, (3, 3, 32, 64): 2, (2, 3, 48, 64): 2}
    assert {label for _, batch in first for label in batch} == set(LETTERS)
    assert {frozenset(batch) for _, batch in first} != {frozenset(batch) for _, batch in second}


@pytest.mark.timeout(60)
@needs_proc
def test_scaled_batches_outlast_a_bad_sample_and_a_killed_worker(letters, tmp_path, caplog):
    (tmp_path / "lines3.png").unlink()
    part = section([letters] * 4, ["RecConAug", "RecAug"], "image label", sampler=SCALES, ext_op_transform_idx=1)
    expected = epoch(loader_of(config_with(part)))
    others = children()
    loader = loader_of(config_with(part, num_workers=1))
    batches = iter(loader)
    first = plain(next(batches))
    [worker] = children() - others
    os.kill(worker, 9)
    assert digest([first, *map(plain, batches)]) == digest(expected)
    assert "A new one repeats its work" in caplog.text and set(loader.reader.bad_samples) == {"missing file"}
    loader.close()


def test_ds_width_batches_like_proportions(letters, tmp_path):
    widths = [32, 320, 64, 3200, 64, 32, 320, 3200]
    (tmp_path / letters).write_text("".join(f"lines0.png\t{width}\t{width}\t32\n" for width in widths))
    config = config_with(section(letters, [], "image label", sampler={"scales": [32], "first_bs": 2}, ds_width=True))
    loader = loader_of(config)
    found = {(images.shape[3], *batch) for images, batch in epoch(loader)}
    assert found == {(32, "32", "32"), (64, "64", "64"), (320, "320", "320"), (480, "3200", "3200")}
    assert not loader.reader.notes
    (tmp_path / letters).write_text("lines0.png\ta\t1\t1\nlines0.png\tb\n")
    with pytest.raises(DataError, match=r"lines.txt:2: with ds_width a line has four columns"):
        loader_of(config)


def test_bad_samples_are_replaced_in_training_and_never_scored_twice(tmp_path, caplog):
    part = section(write_lines(tmp_path, ["ok", "", "é", "x" * 26, "fine", "gone"]), ["CTCLabelEncode"], "img_path")
    (tmp_path / "lines5.png").unlink()
    train, evaluation = (loader_of(config_with(part, part), mode) for mode in ("Train", "Eval"))
    assert len(labels(train)) == 6
    assert labels(evaluation) == [f".{os.sep}lines0.png", f".{os.sep}lines4.png"]
    reasons = dict.fromkeys(["empty label", "no known character", "label too long", "missing file"], 1)
    assert train.reader.bad_samples == evaluation.reader.bad_samples == reasons
    assert "lines.txt:4" in caplog.text


@pytest.mark.parametrize("mode", ["Train", "Eval"])
def test_a_wrong_folder_is_named(letters, mode):
    part = section(letters, [], "label", data_dir="elsewhere")
    with pytest.raises(ConfigError, match="elsewhere"):
        epoch(loader_of(config_with(part, part), mode))


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_lines_and_dictionaries_as_users_save_them(letters, tmp_path, saved):
    (tmp_path / letters).write_bytes(saved('lines0.png,a b,ignored\n["lines1.png"],c\n'))
    (tmp_path / "dict.txt").write_bytes(saved("a\n\n<unk>\nb\nc\nb\n\n"))
    config = config_with(section(letters, ["CTCLabelEncode"], "label", delimiter=","), max_text_length=3)
    assert epoch(loader_of(config))[0][0].tolist() == [[1, 8, 6], [5, 0, 0]]


@pytest.mark.parametrize("names", ['["lines0.png", "lines1.png"]', '[ "lines0.png","lines1.png" ]'])
def test_a_list_of_names_stands_for_any_of_them(letters, tmp_path, names):
    (tmp_path / letters).write_text(f"{names}\ta\n" * 20)
    assert set(labels(loader_of(config_with(section(letters, [], "img_path"))))) == {
        f".{os.sep}lines0.png",
        f".{os.sep}lines1.png",
    }


@pytest.mark.parametrize(("encoder", "most"), [("MultiLabelEncode", 4), ("AttnLabelEncode", 4), ("CTCLabelEncode", 6)])
def test_lines_are_joined_only_as_far_as_the_encoder_takes_them(letters, encoder, most):
    operators = [{"RecConAug": {"prob": 1, "ext_data_num": 8}}, encoder]
    loader = loader_of(config_with(section(letters, operators, "length"), max_text_length=6))
    assert set(labels(loader)) == {most} and not loader.reader.bad_samples


def test_partners_pass_only_the_first_operators(letters):
    dark = {"RecAug": {f"{name}_prob": int(name == "reverse") for name in ("tia", "crop", "reverse")}}
    for passed, partner_is_light in ((1, True), (2, False)):
        part = section(letters, [dark, {"RecConAug": {"prob": 1}}], "image", 1, ext_op_transform_idx=passed)
        [image] = epoch(loader_of(config_with(part)))[0][0]
        assert (image[0, 0, 0] > 128, image[0, -1, 0] > 128) == (False, partner_is_light)


def test_the_shrink_schedule_advances_only_where_it_did(tmp_path):
    operators = ["DetLabelEncode", {"MakeShrinkMap": {"total_epoch": 10}}]
    for ratio, advances in ((1, False), (0.5, True)):
        loader = loader_of(config_with(section(write_pages(tmp_path), operators, "shrink_map", ratio_list=ratio)))
        first = digest(epoch(loader))
        loader.dataset.reset_data_lines(seed=9, epoch=9)
        assert (digest(epoch(loader)) != first) == advances


def pages(tmp_path, operators, keys, count=40, **options):
    part = section(write_pages(tmp_path, count, **options), ["DetLabelEncode", *operators], keys, 1)
    return [[entry[0] for entry in batch] for batch in epoch(loader_of(config_with(part)))]


@pytest.mark.parametrize("crop", ["EastRandomCropData", "RandomCrop"])
def test_polygons_follow_a_stretched_crop(tmp_path, crop):
    operator = {crop: {"size": [640, 120], "keep_ratio": False, "max_tries": 0}}
    [[polygons]] = pages(tmp_path, [operator], "polys", 1)
    assert np.allclose(polygons, np.multiply(BOXES, [2, 0.5]))


def test_east_cuts_in_every_gap(tmp_path):
    polygons = [box(left, 100, 40, 30) for left in (40, 140, 240)]
    found = pages(tmp_path, [{"EastRandomCropData": {"size": [64, 64], "max_tries": 50}}], "polys", polygons=polygons)
    assert {len(kept) for [kept] in found} == {1, 2, 3}


def test_text_that_a_crop_cuts_is_kept_or_masked(tmp_path):
    operators = [{"RandomCrop": {"size": [64, 64]}}]
    for image, polygons in pages(tmp_path, operators, "image polys", ignored=()):
        covered = np.zeros((64, 64), np.uint8)
        for points in polygons:
            cv2.fillPoly(covered, [np.rint(points).astype(np.int32)], 1)
        assert cv2.dilate(covered, np.ones((5, 5)))[image[..., 0] == 255].all()


def test_odd_polygons_leave_the_maps_sound(tmp_path):
    odd = [[*BOXES[0], BOXES[0][-1]], [[float("nan"), 5], *BOXES[1][1:]], box(-90, -90, 40, 40), [[7, 7]]]
    operators = ["CopyPaste", "MakeBorderMap", "MakeShrinkMap"]
    [[border, ignore]] = pages(tmp_path, operators, "threshold_map ignore_tags", 1, polygons=odd, ignored=())
    [[clean]] = pages(tmp_path, ["MakeBorderMap"], "threshold_map", 1, polygons=BOXES[:1])
    assert ignore.tolist() == [False, True, True, True] and np.array_equal(border, clean)


def test_lists_of_unequal_length_are_refused(tmp_path):
    files = [write_pages(tmp_path, 1), write_pages(tmp_path, 1, BOXES[:1], name="short.txt")]
    with pytest.raises(DataError, match=r"Cannot batch 'texts'.* batch_size_per_card"):
        epoch(loader_of(config_with(section(files, ["DetLabelEncode"], "texts"))))


@pytest.mark.parametrize(
    ("operators", "keys", "message"),
    [
        ([{"NormalizeImage": {"scale": "print(1)"}}], {}, r"transforms.1.NormalizeImage: scale must be a number"),
        ([{"NormalizeImage": {"scale": "1/0"}}], {}, "scale must be a number"),
        (["RecResizeImg"], {}, r"RecResizeImg: the option 'image_shape' is missing"),
        ([{"RecAug": {"tia_prob": "high"}}], {}, r"RecAug.tia_prob: expected a number"),
        ([{"RecAug": None, "tia_prob": 1}], {}, "Indent its arguments"),
        (["print(1)"], {}, "no name of an operator"),
        ([{"open": {"file": "lines.txt", "mode": "w"}}], {}, "no name of an operator"),
        (["\uff45xit"], {}, "no name of an operator"),
        ([{"MultiLabelEncode": {"gtc_encode": "print(1)"}}], {}, "no name of an encoder"),
        ([{"NormalizeImage": {"scale": "print(1)"}}], {"ppocr_operators": "NormalizeImage"}, "scale must be a number"),
        ([], {"name": "print(1)"}, r"Train.dataset.name: 'print\(1\)' is no name of a data set"),
        ([], {"ratio_list": [1.5]}, r"ratio_list: a ratio is from 0 to 1"),
        ([], {"ratio_list": [0.5, 0.5]}, "2 ratios for 1 label files"),
        ([], {"ratio_list": 0.001}, "leave no line"),
        ([], {"name": "MultiScaleDataSet"}, "need each other"),
        ([], {"transforms": []}, "must be KeepKeys"),
        ([], {"sampler": {"scales": [4]}}, "smaller than its divided_factor"),
        ([], {"label_file_list": ["absent.txt"]}, "absent.txt: no such file"),
    ],
)
def test_a_wrong_config_is_named(letters, operators, keys, message):
    with pytest.raises(ConfigError, match=message):
        loader_of(config_with(section(letters, operators, "image", **keys)))


def test_global_cannot_hand_ppocr_text_to_evaluate_either(letters):
    with pytest.raises(ConfigError, match="no name of an encoder"):
        loader_of(config_with(section(letters, ["MultiLabelEncode"], "image"), gtc_encode="print(1)"))


def test_stray_keys_pass_and_a_misspelt_one_draws_a_warning(letters, caplog):
    loader_of(config_with(section(letters, [{"RecAug": {"use_tia": True, "blurr_prob": 0}}], "image", stray=1)))
    assert [record.getMessage() for record in caplog.records if record.levelname == "WARNING"] == [
        "Train.dataset.transforms.1.RecAug ignores 'blurr_prob'. Did you mean 'blur_prob'?",
        "Train has shuffle: false, and with no Architecture this is no training of PaddleOCR's, so its lines "
        "come in file order. To train on them, set Train.loader.shuffle to true.",
    ]


def test_a_training_has_its_lines_shuffled_once_despite_shuffle_false(letters, caplog):
    config = {**config_with(section(letters, [FIT], "image label")), "Architecture": {"model_type": "rec"}}
    loader = loader_of(config)
    first = labels(loader)
    assert first != LETTERS and sorted(first) == LETTERS
    assert labels(loader) == first == labels(loader_of(config))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
