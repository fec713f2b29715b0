import errno

import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import reader_main
from support import numbers, read, streamed_numbers, values


def failing(*bad):
    def check(sample):
        if sample["x"] in bad:
            raise DataError("it is odd.", "odd") if sample["x"] % 2 else ValueError("it is even")
        return sample

    return {"map": check}


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("workers", [0, 2])
def test_skip_recuts_full_batches_and_totals_by_reason(source, workers, caplog):
    with reader_main(
        source(10, failing(1, 3, 4), {"batch": 3}, on_error="skip", num_workers=workers), "train"
    ) as reader:
        for _ in range(2):
            assert values(reader) == [[0, 2, 5], [6, 7, 8], [9]]
            assert reader.bad_samples == {"odd": 2, "ValueError in map(check)": 1}
        with pytest.raises(TypeError):
            len(reader)
    assert "Epoch 1 had 3 bad samples" in caplog.text
    assert "sample 1: it is odd" in caplog.text


@pytest.mark.parametrize("workers", [0, 2])
def test_replace_keeps_the_length_and_the_good_samples_places(workers):
    with reader_main(
        numbers(8, failing(1, 4), {"batch": 4}, on_error="replace", num_workers=workers), "train"
    ) as reader:
        got = [x for batch in values(reader) for x in batch]
        assert (len(reader), sum(reader.bad_samples.values())) == (2, 2)
    assert [x for at, x in enumerate(got) if at not in (1, 4)] == [0, 2, 3, 5, 6, 7]
    assert not {1, 4} & set(got)


def test_replace_needs_an_index():
    with pytest.raises(ConfigError, match="Use on_error: skip"):
        read(streamed_numbers(3, on_error="replace"))


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("count", [5, 10_000_000])
def test_when_every_sample_is_bad_the_error_is_prompt_and_has_counts(on_error, count):
    def reject(sample):
        raise DataError("no good.", "rejected")

    with pytest.raises(DataError, match=r"\d+ x rejected"):
        read(numbers(count, {"map": reject}, {"batch": 4}, on_error=on_error, num_workers=1))


def test_the_limit_on_the_bad_share():
    assert len(read(numbers(10, failing(1, 3), on_error="skip", max_bad_share=0.2))) == 8
    with pytest.raises(DataError, match=r"2 of 10 samples are bad, more than max_bad_share \(0.1\)"):
        read(numbers(10, failing(1, 3), on_error="skip", max_bad_share=0.1))


def test_a_passing_io_error_is_retried_and_a_lasting_one_is_not_skipped(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)

    def flaky(times):
        errors = [OSError(errno.ESTALE, "Stale file handle")] * times

        def step(sample):
            if sample["x"] == 1 and errors:
                raise errors.pop()
            return sample

        return numbers(3, {"map": step}, on_error="skip")

    assert values(read(flaky(3))) == [0, 1, 2]
    with pytest.raises(OSError, match="Stale"):
        read(flaky(100))


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_an_outage_is_waited_for_once_and_not_for_each_sample(monkeypatch, on_error):
    def down(sample):
        raise OSError(errno.EIO, "Input/output error")

    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    with pytest.raises(OSError, match="Input/output"):
        read(numbers(256, {"map": down}, {"batch": 256}, on_error=on_error))
    assert sum(waits) == 5.25
