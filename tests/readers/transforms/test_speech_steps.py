import numpy as np
import pytest
from media_files import plain, through, voice

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader
from support import config_of, needs, read

pytestmark = needs("av", "soundfile", "soxr")


def noisy(seconds):
    return voice(seconds) + np.random.default_rng(0).normal(0, 0.01, len(voice(seconds))).astype(np.float32)


def after(samples, *steps, **keys):
    return through({"audio": plain(samples, subtype="FLOAT")}, "decode_audio", *steps, **keys)


@needs("transformers")
@pytest.mark.parametrize("bands", [80, 128])
def test_whisper_equals_transformers(bands):
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(feature_size=bands)
    for samples in noisy(0.005), noisy(2.345), voice(3), noisy(29.99), noisy(30), noisy(31), np.zeros(999, np.float32):
        expected = extractor(samples, sampling_rate=16000, return_attention_mask=True)
        sample = after(samples, {"log_mel": {"preset": "whisper", "bands": bands, "too_long": "cut"}})
        np.testing.assert_allclose(sample["input_features"], expected.input_features[0], rtol=0, atol=1e-4)
        assert sample["input_features_length"] == expected.attention_mask.sum()


@needs("transformers")
@pytest.mark.parametrize(("scale", "n_fft", "power"), [("slaney", 400, 2), ("htk", 512, 1), ("slaney", 441, 2)])
def test_other_filter_banks_equal_transformers(scale, n_fft, power):
    from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

    filters = mel_filter_bank(n_fft // 2 + 1, 40, 50, 7000, 16000, None if scale == "htk" else scale, scale)
    window = window_function(400, frame_length=n_fft)
    expected = spectrogram(noisy(21), window, n_fft, 160, power=power, mel_filters=filters, log_mel="log").T
    options = {"bands": 40, "low": 50, "high": 7000, "scale": scale, "n_fft": n_fft, "power": power}
    found = after(noisy(21), {"log_mel": options})["input_features"]
    # For an odd size, transformers takes the last bin to lie at half of the rate.
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean() < (0.05 if n_fft % 2 else 1e-5)


@needs("transformers")
def test_kaldi_equals_transformers():
    from transformers import Speech2TextFeatureExtractor

    for normalize in False, True:
        extractor = Speech2TextFeatureExtractor(do_ceptral_normalize=normalize)
        found = after(noisy(2), {"log_mel": {"preset": "kaldi", "normalize": normalize}})["input_features"]
        np.testing.assert_allclose(found, extractor(noisy(2), sampling_rate=16000).input_features[0], atol=2e-3)


def test_preemphasis_is_a_filter_on_the_sound():
    filtered = noisy(1) - np.float32(0.97) * np.r_[np.float32(0), noisy(1)[:-1]]
    found = after(noisy(1), {"log_mel": {"preemphasis": 0.97}})["input_features"]
    np.testing.assert_allclose(found, after(filtered, "log_mel")["input_features"], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "shape", "lengths"),
    [
        ({}, (2, 201, 80), [101, 201]),
        ({"time_first": False}, (2, 80, 201), [101, 201]),
        ({"seconds": 3}, (2, 301, 80), [101, 201]),
        ({"preset": "whisper"}, (2, 80, 3000), [100, 200]),
    ],
)
def test_padding_goes_along_time_and_the_length_counts_frames(options, shape, lengths):
    steps = "decode_audio", {"log_mel": options}, {"batch": {"batch_size": 2, "pad": True}}
    config = config_of("memory", *steps, data={"audio": [plain(voice(1)), plain(voice(2))]})
    [batch] = read(config)
    assert (batch["input_features"].shape, batch["input_features_length"].tolist()) == (shape, lengths)
    check_reader(config, workers=[])


def test_batches_by_seconds():
    bucket = {"bucket": {"field": "audio_seconds", "max_size": 6}}
    sounds = [plain(voice(0.5 + number % 5 * 0.5)) for number in range(20)]
    steps = "shuffle", {"decode_audio": {"seconds": 2}}, "speed_perturb", "add_noise", "log_mel", "spec_augment", bucket
    batches = read(config := config_of("memory", *steps, data={"audio": sounds}))
    assert sum(len(batch["audio"]) for batch in batches) == 20
    assert 4 * 16000 < max(batch["audio"].size for batch in batches) <= 6 * 16000
    check_reader(config, workers=[2])


def test_a_sound_too_long_for_whisper_is_not_cut_from_under_its_transcript():
    with pytest.raises(DataError, match=r"30\.50 s.*too_long: cut"):
        after(voice(30.5), {"log_mel": {"preset": "whisper"}})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["log_mel"], "Put decode_audio before it"),
        ([{"decode_audio": {"rate": 8000}}, {"log_mel": {"preset": "whisper"}}], "needs 16000 Hz, but"),
        (["decode_audio", "log_mel", "add_noise"], "Put it before log_mel"),
        (["decode_audio", {"log_mel": {"high": 9000}}], "at most 8000"),
        (["decode_audio", {"log_mel": {"n_fft": 256}}], "at least the window's 400"),
        (["decode_audio", {"spec_augment": {"field": "audio"}}], "needs a spectrogram"),
        (["decode_audio", {"speed_perturb": {"factors": [90]}}], "from 0.25 to 4"),
    ],
)
def test_wrong_chains(steps, message):
    with pytest.raises(ConfigError, match=message):
        through({"audio": plain(voice(1))}, *steps)


def test_readers_at_two_rates_are_refused():
    parts = [
        {"reader_function": "memory", "data": {"audio": [plain(voice(1))]}, "decorators": [{"decode_audio": rate}]}
        for rate in (8000, 16000)
    ]
    with pytest.raises(ConfigError, match=r"rates \[8000, 16000\]"):
        read(config_of("concat", "log_mel", readers=parts))


@pytest.mark.parametrize("preset", [None, "whisper"])
def test_spec_augment_hides_whole_runs_and_no_padding(preset):
    def frames(*steps, seed=0):
        features = after(noisy(2), {"log_mel": {"preset": preset}}, *steps, seed=seed)["input_features"]
        return features.T if preset else features

    clean, masks = frames(), set()
    for seed in range(6):
        found = frames({"spec_augment": {"fill": 99}}, seed=seed)
        hidden = (found == 99)[: 200 if preset else None]
        times, bands = hidden.all(axis=1), hidden.all(axis=0)
        assert (hidden == times[:, None] | bands).all()
        assert times.sum() <= 80
        assert bands.sum() <= 54
        assert (found != clean).sum() == hidden.sum()
        masks.add(hidden.tobytes())
    assert len(masks) == 6
    np.testing.assert_array_equal(frames({"spec_augment": {"prob": 0}}), clean)


def test_speed_changes_the_length_and_the_pitch():
    tone, found = np.sin(2 * np.pi * 1000 * np.arange(15840) / 16000) / 2, set()
    for seed in range(12):
        sample = after(tone, "speed_perturb", seed=seed)
        pitch = np.abs(np.fft.rfft(sample["audio"], 16000)).argmax()
        found.add((len(sample["audio"]), round(sample["audio_seconds"], 2), pitch))
    assert found == {(17600, 1.1, 900), (15840, 0.99, 1000), (14400, 0.9, 1100)}


@pytest.mark.parametrize("seconds", [None, 0.25, 5])
def test_noise_has_the_asked_level(seconds, tmp_path):
    (tmp_path / "hum").mkdir()
    (tmp_path / "hum/README").write_text("no sound")
    (tmp_path / "hum/a.wav").write_bytes(plain(np.sin(np.arange(int((seconds or 1) * 8000)) * np.pi / 4) / 2, 8000))
    step = {"add_noise": {"snr": 12, "noise": seconds and tmp_path}}
    noise, other = (after(voice(1), step, seed=seed)["audio"] - voice(1) for seed in (0, 1))
    assert 10 * np.log10(np.mean(voice(1) ** 2) / np.mean(noise**2)) == pytest.approx(12, abs=0.01)
    assert not np.allclose(noise, other, atol=1e-3)
    assert (np.abs(np.fft.rfft(noise)).argmax() == 1000) == bool(seconds)


def test_a_bad_noise_file_is_no_fault_of_the_sample(tmp_path):
    (tmp_path / "a.wav").write_bytes(plain(voice(1))[:999])
    with pytest.raises(ConfigError, match=r"cannot use .*a\.wav: the file is cut short"):
        after(voice(1), {"add_noise": {"noise": tmp_path}})
