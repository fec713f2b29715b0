import io
import json
import struct
from functools import cache

import numpy as np
import pytest
from media_files import by_ffmpeg, needs_ffmpeg, plain, sound_file, through, video_file, voice, zeroed

from feedline.readers import ConfigError, DataError
from support import config_of, needs, read

pytestmark = needs("av", "soundfile", "soxr")

VARIABLE = {"flags": "+qscale", "global_quality": "472"}
#: How to make six seconds of each kind, and the samples of padding that its encoder may add.
KINDS = {
    "wav": (lambda: plain(voice(6)), 0),
    "24 bits at 44.1 kHz": (lambda: plain(voice(6, 44100), 44100, subtype="PCM_24"), 0),
    "mu-law at 8 kHz": (lambda: plain(voice(6, 8000), 8000, subtype="ULAW"), 0),
    "8 bits": (lambda: plain(voice(6), subtype="PCM_U8"), 0),
    "big-endian aiff": (lambda: plain(voice(6), kind="AIFF"), 0),
    "rf64": (lambda: plain(voice(6), kind="RF64"), 0),
    "wave64": (lambda: plain(voice(6), kind="W64"), 0),
    "sphere": (lambda: plain(voice(6), kind="NIST"), 0),
    "vorbis": (lambda: plain(voice(6), kind="OGG"), 0),
    "flac": (lambda: plain(voice(6), kind="FLAC"), 0),
    "piped wav": (lambda: sound_file(voice(6), "wav", "pcm_s16le", pipe=True), 0),
    "piped flac": (lambda: sound_file(voice(6), "flac", "flac", pipe=True), 0),
    "mp3": (lambda: sound_file(voice(6), "mp3", "mp3"), 0),
    "bare mp3": (lambda: sound_file(voice(6), "mp3", "mp3", options={"write_xing": "0"}, quality=VARIABLE), 2000),
    "m4a": (lambda: sound_file(voice(6), "ipod", "aac"), 1024),
    "aac": (lambda: sound_file(voice(6), "adts", "aac"), 2048),
    "opus": (lambda: sound_file(voice(6, 48000), "ogg", "libopus", 48000), 0),
    "webm": (lambda: sound_file(voice(6, 48000), "webm", "libopus", 48000), 0),
    "piped webm": (lambda: sound_file(voice(6, 48000), "webm", "libopus", 48000, pipe=True), 0),
}


@cache
def file(kind):
    return KINDS[kind][0]()


def decoded(data, fields=None, mode="eval", seed=0, **options):
    return through({"audio": data, **(fields or {})}, {"decode_audio": options}, mode=mode, seed=seed)["audio"]


def place_of(part, whole):
    """Where the part fits best, and how far it is off there."""
    match = np.fft.irfft(np.fft.rfft(whole, 2**18) * np.fft.rfft(part, 2**18).conj())[: len(whole) - len(part) + 1]
    energy = np.cumsum(np.r_[0, whole.astype(float) ** 2])
    start = int(np.argmin(energy[len(part) :] - energy[: -len(part)] - 2 * match))
    return start, np.abs(whole[start : start + len(part)] - part).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_whole_sound_and_any_part(kind):
    sample, padding = through({"audio": file(kind)}, "decode_audio"), KINDS[kind][1]
    whole = sample["audio"]
    assert whole.dtype == np.float32
    assert 96000 <= len(whole) == round(sample["audio_seconds"] * 16000) <= 96000 + padding
    assert place_of(voice(6), whole)[1] < 0.01
    for offset in (0.5, 4.25):
        part = decoded(file(kind), {"offset": offset, "duration": 1.5})
        start, error = place_of(part, whole)
        assert len(part) == 24000
        assert error < 0.01
        assert abs(start - offset * 16000) <= 16 * ("webm" in kind)  # It keeps times in milliseconds.
    assert abs(place_of(decoded(file(kind), seconds=1), whole)[0] - (len(whole) - 16000) / 2) < 600


@needs_ffmpeg
@pytest.mark.parametrize("kind", ["wav", "piped flac", "mp3", "bare mp3", "m4a", "opus", "webm"])
def test_the_samples_are_those_of_ffmpeg(kind, tmp_path):
    expected = np.frombuffer(by_ffmpeg(file(kind), tmp_path, "-f", "f32le"), np.float32)
    found = decoded(file(kind), rate=48000 if kind in ("opus", "webm") else 16000)
    assert 0 <= len(found) - len(expected) <= 1024 * (kind == "m4a")  # Newer releases trim its last frame.
    np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-4)


def test_an_mp3_that_starts_loud_is_decoded_to_its_end():
    samples = np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 8000), np.zeros(152000)].astype(np.float32)
    assert len(decoded(sound_file(samples, "mp3", "mp3", options={"write_xing": "0"}, quality=VARIABLE))) >= 160000


@pytest.mark.parametrize("kind", ["mp3", "bare mp3"])
@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), b"APETAGEX" + bytes(500), bytes(700), b"LYRICSBEGIN" + b"a" * 90])
def test_tags_after_an_mp3_are_no_damage(kind, tag):
    np.testing.assert_array_equal(decoded(file(kind) + tag), decoded(file(kind)))


def test_the_content_tells_the_format(tmp_path):
    (tmp_path / "a.wav").write_bytes(file("aac"))
    np.testing.assert_array_equal(decoded("a.wav", root=tmp_path), decoded(file("aac")))


def test_a_wav_whose_recorder_never_wrote_the_size():
    np.testing.assert_array_equal(decoded(file("wav")[:40] + bytes(4) + file("wav")[44:]), decoded(file("wav")))


def test_an_m4a_that_misstates_its_length_is_counted():
    data = bytearray(file("m4a"))
    struct.pack_into(">I", data, data.index(b"mdhd") + 20, 16000 * 9)
    np.testing.assert_array_equal(decoded(bytes(data)), decoded(file("m4a")))
    assert {len(decoded(bytes(data), mode="train", seed=seed, seconds=5)) for seed in range(4)} == {80000}


@pytest.mark.parametrize(("kind", "codec"), [("wav", "pcm_s16le"), ("ipod", "alac"), ("aiff", "pcm_s16be")])
def test_stereo_gives_the_mean(kind, codec):
    stereo = np.stack([voice(1), voice(1)[::-1]], axis=1)
    np.testing.assert_allclose(decoded(sound_file(stereo, kind, codec)), stereo.mean(axis=1), atol=1e-4)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "piped wav"])
def test_a_cut_file_is_a_bad_sample(kind):
    with pytest.raises(DataError, match="cut short"):
        decoded(file(kind)[: len(file(kind)) // 2 + 1])


@pytest.mark.parametrize("kind", ["flac", "piped flac", "mp3", "bare mp3", "m4a", "opus", "webm", "piped webm"])
def test_a_damaged_file_is_a_bad_sample(kind):
    with pytest.raises(DataError, match="damaged"):
        decoded(zeroed(file(kind)))


@pytest.mark.parametrize("options", [{}, {"seconds": 1}])
def test_the_manifest_shows_a_cut_that_no_header_can(options):
    with pytest.raises(DataError, match=r"ends by 3\.00 s, but .* reach 6\.00 s"):
        decoded(file("piped wav")[:96078], {"duration": 6.0}, **options)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>Not found</html>", "no audio file"),
        (lambda: plain(voice(0)), "no sound"),
        (lambda: plain(np.full(9, np.nan), subtype="FLOAT"), "not finite"),
        (lambda: video_file(2), "has no audio"),
        (lambda: "absent.wav", "no file at"),
        (lambda: {"bytes": None, "path": None}, "missing"),
    ],
)
def test_what_is_no_sound(value, message):
    with pytest.raises(DataError, match=message):
        decoded(value())


def test_a_nemo_manifest(tmp_path):
    (tmp_path / "a.wav").write_bytes(file("wav"))
    times = [{"offset": 1.5, "duration": 2.0}, {"duration": 5.96}, {"duration": 6.04}, {"duration": 2.5}, {"offset": 5}]
    (tmp_path / "m.jsonl").write_text("".join(json.dumps({"audio_filepath": "a.wav", **row}) + "\n" for row in times))
    step = {"decode_audio": {"field": "audio_filepath", "root": tmp_path}}
    found, whole = read(config_of("jsonl", step, path=tmp_path / "m.jsonl")), decoded(file("wav"))
    for sample, part in zip(found, [whole[24000:56000], whole, whole, whole[:40000], whole[80000:]], strict=True):
        np.testing.assert_array_equal(sample["audio_filepath"], part)
    assert len(decoded(file("wav"), {"duration": 6000}, duration=None)) == 96000
    assert len(decoded(plain(voice(2.4)), {"duration": 2})) == 38400
    with pytest.raises(DataError, match="no time in seconds"):
        decoded(file("wav"), {"offset": -1})


@needs("pyarrow")
def test_hugging_face_columns(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (tmp_path / "a.flac").write_bytes(file("flac"))
    files = [{"bytes": file("flac"), "path": "gone.flac"}, {"bytes": None, "path": "a.flac"}]
    arrays = [{"array": voice(6, 8000).tolist(), "sampling_rate": 8000, "path": "gone.flac"}]
    for column in files, arrays:
        pq.write_table(pa.table({"audio": column}), path := tmp_path / f"{len(column)}.parquet")
        found = read(config_of("parquet", {"decode_audio": {"root": tmp_path}}, path=path))
        assert [np.abs(sample["audio"] - voice(6)).mean() < 1e-3 for sample in found] == [True] * len(column)


def test_a_random_part_stays_within_the_manifests():
    whole, fields = decoded(file("flac")), {"offset": 2.0, "duration": 3.0}
    places = [place_of(decoded(file("flac"), fields, "train", seed, seconds=1), whole) for seed in range(8)]
    assert len(set(places)) == 8
    assert all(32000 <= start <= 64000 and not error for start, error in places)
    np.testing.assert_array_equal(decoded(file("flac"), mode="train", seconds=10), whole)


def test_the_limit_on_duration():
    claim = bytearray(file("flac"))
    claim[22:26] = (16000 * 3600 * 9).to_bytes(4, "big")
    with pytest.raises(DataError, match="32,400 s or more, and max_seconds is 1800"):
        decoded(bytes(claim))
    with pytest.raises(DataError, match="max_seconds is 2"):
        decoded(file("piped flac"), max_seconds=2)
    assert len(decoded(file("mp3"), seconds=1, max_seconds=2)) == 16000


@pytest.mark.parametrize(("kind", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("caf", "pcm_s16le")])
def test_a_part_of_a_long_file_reads_little_of_it(kind, codec, tmp_path, monkeypatch):
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            Counted.total += len(data := super().read(size))
            return data

        def readinto(self, buffer):
            Counted.total += (count := super().readinto(buffer))
            return count

    (tmp_path / "long").write_bytes(data := sound_file(voice(300), kind, codec))
    monkeypatch.setattr("feedline.readers.transforms.audio.container.open_binary", lambda path: Counted(data))
    part = decoded("long", {"offset": 200.0, "duration": 1.0}, root=tmp_path)
    np.testing.assert_allclose(part, voice(201)[-16000:], atol=1e-4)
    assert 0 < Counted.total < len(data) / 5


@pytest.mark.parametrize(
    "text",
    ["ffconcat version 1.0\nfile a.aac\n", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\na.aac\n#EXT-X-ENDLIST\n"],
)
def test_a_playlist_does_not_open_the_file_that_it_names(text, tmp_path, monkeypatch):
    import av

    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.aac").write_bytes(file("aac"))
    (tmp_path / "list.m3u8").write_text(text)
    with av.open("list.m3u8") as container:  # FFmpeg alone would.
        assert next(container.decode(audio=0)).samples
    for value in "list.m3u8", text.encode():
        with pytest.raises(DataError, match="no audio file"):
            decoded(value)
        with pytest.raises(DataError, match="no video file"):
            through({"video": value}, "decode_video")


@pytest.mark.parametrize("options", [{"rate": 16}, {"seconds": 0}, {"duration": "length"}, {"field": "sound"}])
def test_wrong_options(options):
    with pytest.raises(ConfigError):
        decoded(file("wav"), **options)
