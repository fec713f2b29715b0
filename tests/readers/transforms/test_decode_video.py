import io
from functools import cache

import numpy as np
import pytest
from media_files import (
    by_ffmpeg,
    copied,
    needs_ffmpeg,
    numbers_in,
    scene,
    sound_file,
    through,
    video_file,
    voice,
    zeroed,
)

from feedline.readers import ConfigError, DataError
from support import needs

pytestmark = needs("av")

OPEN_GROUPS = "open-gop=1:scenecut=0:b-adapt=0:keyint=24"
KINDS = {
    "h264": {"sc_threshold": "0"},
    "open groups": {"x264_params": OPEN_GROUPS},
    "gradual refresh": {"intra_refresh": "1"},
    "fragments": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc": {"codec": "libx265", "x265_params": "log-level=0:pools=none"},
    "mkv": {"kind": "matroska"},
    "webm": {"kind": "webm", "codec": "libvpx-vp9", "deadline": "realtime"},
    "piped vp8": {"kind": "webm", "codec": "libvpx", "pipe": True},
    "avi": {"kind": "avi", "codec": "mpeg4", "bf": "2"},
    "h264 in avi": {"kind": "avi"},
    "ts": {"kind": "mpegts"},
    "raw h264": {"kind": "h264"},
}


@cache
def file(kind):
    return video_file(100, **KINDS[kind])


def clip(data, fields=None, mode="eval", seed=0, **options):
    return through({"video": data, **(fields or {})}, {"decode_video": options}, mode=mode, seed=seed)["image"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_right_frames(kind):
    every = clip(file(kind), frames=100)
    assert (every.shape, every.dtype, numbers_in(every)) == ((100, 48, 96, 3), np.uint8, list(range(100)))
    assert np.abs(every[37].astype(int) - scene(37)).mean() < 6
    np.testing.assert_array_equal(clip(file(kind)), every[[6, 18, 31, 43, 56, 68, 81, 93]])
    np.testing.assert_array_equal(clip(file(kind), {"offset": 2.8, "duration": 0.4}, frames=10), every[70:80])
    np.testing.assert_array_equal(clip(file(kind), frames=4, stride=3), every[45:55:3])


@needs_ffmpeg
@pytest.mark.parametrize("kind", ["h264", "hevc", "webm", "avi", "turned", "copied", "bt709"])
def test_the_pixels_are_those_of_ffmpeg(kind, tmp_path):
    data = {
        "turned": lambda: video_file(20, turn=[90]),
        "copied": lambda: copied(file("h264"), 25, 38),
        "bt709": lambda: video_file(20, x264_params="colormatrix=bt709"),
    }.get(kind, lambda: file(kind))()
    found = clip(data)
    pixels = by_ffmpeg(data, tmp_path, "-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-f", "rawvideo")
    frames = np.frombuffer(pixels, np.uint8).reshape(-1, *found.shape[1:])
    np.testing.assert_allclose(found, frames[np.arange(1, 16, 2) * len(frames) // 16], atol=2)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phones_video_is_upright(degrees, mirrored):
    expected = np.rot90(clip(video_file(2), frames=2), degrees // 90, (1, 2))
    found = clip(video_file(2, turn=[degrees, mirrored]), frames=2)
    np.testing.assert_array_equal(found, expected[:, :, ::-1] if mirrored else expected)


@pytest.mark.parametrize(("kind", "key"), [("h264", 25), ("open groups", 24)])
def test_a_clip_cut_without_encoding_has_only_its_shown_frames(kind, key):
    assert numbers_in(clip(copied(file(kind), key, 38), frames=62)) == list(range(38, 100))
    assert numbers_in(clip(copied(file(kind), key, key, "matroska"), frames=100 - key)) == list(range(key, 100))


def test_a_stride_starts_anywhere_in_training():
    data = video_file(12)
    clips = {tuple(numbers_in(clip(data, mode="train", seed=seed, frames=4, stride=3))) for seed in range(16)}
    assert clips == {(0, 3, 6, 9), (1, 4, 7, 10), (2, 5, 8, 11)}


def test_a_short_video_repeats_frames():
    assert numbers_in(clip(video_file(3), frames=6)) == [0, 0, 1, 1, 2, 2]
    assert numbers_in(clip(video_file(6), frames=5, stride=2)) == [0, 2, 4, 5, 5]


def test_a_varying_frame_rate_counts_frames():
    assert numbers_in(clip(video_file(8, times=[0, 1, 2, 3, 50, 90, 91, 300]), frames=4)) == [1, 3, 5, 7]


def test_a_short_clip_of_a_long_file_reads_only_its_part(tmp_path, monkeypatch):
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            Counted.total += len(data := super().read(size))
            return data

    filled = {"preset": "ultrafast", "x264_params": "bitrate=400:vbv-maxrate=400:vbv-bufsize=400:filler=1"}
    (tmp_path / "long").write_bytes(data := video_file(2500, **filled))
    monkeypatch.setattr("feedline.readers.transforms.audio.container.open_binary", lambda path: Counted(data))
    starts = set()
    for seed in range(4):
        Counted.total = 0
        numbers = numbers_in(clip("long", mode="train", seed=seed, root=tmp_path, frames=4, stride=2, max_seconds=9))
        assert np.diff(numbers).tolist() == [2, 2, 2]
        assert 0 < Counted.total < len(data) / 5
        starts.add(numbers[0] // 10)
    assert len(starts) == 4


@pytest.mark.parametrize("kind", ["h264", "fragments", "mkv", "webm", "piped vp8", "avi", "ts"])
def test_a_cut_file_is_a_bad_sample(kind):
    with pytest.raises(DataError, match="cut short"):
        clip(file(kind)[: len(file(kind)) // 2 + 1])


@pytest.mark.parametrize("kind", ["h264", "open groups", "hevc", "mkv", "webm", "avi", "ts"])
def test_damaged_frames_make_a_bad_sample(kind):
    with pytest.raises(DataError, match="damaged"):
        clip(zeroed(file(kind)), frames=100)


@pytest.mark.parametrize(
    ("data", "fields", "options", "message"),
    [
        (lambda: video_file(3, times=[0, 400_000, 800_000]), {}, {}, "max_seconds is 3600"),
        (lambda: file("piped vp8"), {}, {"max_seconds": 2}, "max_seconds is 2"),
        (lambda: file("h264"), {}, {"max_pixels": 4607}, "max_pixels"),
        (lambda: file("h264"), {"offset": 2, "duration": 10}, {}, "ends by 4.00 s"),
        (lambda: file("h264"), {"offset": 50}, {}, "no frames"),
        (lambda: sound_file(voice(1), "ipod", "aac"), {}, {}, "has no video"),
    ],
)
def test_limits_and_missing_frames(data, fields, options, message):
    with pytest.raises(DataError, match=message):
        clip(data(), fields, **options)


def test_it_replaces_no_other_image():
    with pytest.raises(ConfigError, match="would replace the field 'image'"):
        clip(file("h264"), {"image": b""})


@pytest.mark.parametrize(
    "step",
    [
        {"center_crop": 32},
        {"color_jitter": {"brightness": 0.5, "contrast": 0.5, "saturation": 0.5, "hue": 0.1}},
        "gaussian_blur",
        {"letterbox": 64},
        "normalize",
        "rand_augment",
        {"random_affine": {"degrees": 20}},
        {"random_crop": 32},
        {"random_erasing": {"prob": 1}},
        {"random_grayscale": {"prob": 0.5}},
        "random_horizontal_flip",
        {"random_resized_crop": 32},
        {"random_rotation": 30},
        {"random_solarize": {"prob": 0.5}},
        "random_vertical_flip",
        {"resize": 32},
        {"resize_pad": {"size": [32, 100]}},
        "to_tensor",
        "trivial_augment",
    ],
    ids=lambda step: step if isinstance(step, str) else next(iter(step)),
)
def test_image_steps_treat_a_clips_frames_alike(step):
    still = {"video": video_file(1)}
    for seed in range(6):
        frames = through(still, {"decode_video": {"frames": 3}}, step, mode="train", seed=seed)["image"]
        image = through({"image": clip(still["video"], frames=1)[0]}, step, mode="train", seed=seed)["image"]
        assert frames.shape == (3, *image.shape)
        assert (frames == frames[0]).all()
