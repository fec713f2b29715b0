import numpy as np
import pytest

from feedline.readers import (
    Batch,
    DecoratedReader,
    FileReader,
    Memory,
    Multiprocess,
    ReaderError,
    ReaderHolder,
    Shuffle,
)
from feedline.registry import reader_main
from support import config_of, numbers, read, streamed_numbers, values


def test_read_next_ends_with_none_until_reinit():
    reader = reader_main(numbers(4, {"batch": 3}), "train")
    assert values([reader.read_next(), reader.read_next()]) == [[0, 1, 2], [3]]
    assert (reader.read_next(), reader.read_next(), reader.epoch) == (None, None, 1)
    reader.reinit()
    assert values([reader.read_next()]) == [[0, 1, 2]]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pass_left_early_is_followed_by_the_next_epoch(workers):
    config = numbers(40, "shuffle", {"batch": 4}, num_workers=workers)
    with reader_main(config, "train") as whole, reader_main(config, "train") as broken:
        list(whole)
        list(zip(range(2), broken, strict=False))
        assert values(broken) == values(whole)
        second = values(whole)
        whole.epoch = 2
        assert values(whole) == second


def test_an_overtaken_pass_says_so():
    reader = reader_main(numbers(4), "train")
    old = iter(reader)
    next(old)
    assert values(reader) == [0, 1, 2, 3]
    with pytest.raises(ReaderError, match="ended by a newer one"):
        next(old)


def test_length():
    assert len(reader_main(numbers(34, {"batch": 16}, num_workers=2), "train")) == 3
    assert len(reader_main(numbers(34, {"batch": {"batch_size": 16, "drop_last": True}}), "train")) == 2
    stream = reader_main(streamed_numbers(3), "train")
    with pytest.raises(TypeError, match="length is unknown"):
        len(stream)
    assert stream
    assert len(list(stream)) == 3


def test_reset_holds_another_reader():
    holder = ReaderHolder(Memory({"x": [1, 2]}))
    list(holder)
    holder.reset(Memory({"x": [7]}))
    assert (holder.epoch, len(holder), values(holder)) == (0, 1, [7])


def test_batches_outlive_close_and_reading_restarts():
    with reader_main(numbers(3000, {"batch": 1000}, num_workers=2), "train") as reader:
        batches = list(reader)
    assert np.array_equal(np.concatenate(values(batches)), np.arange(3000))
    assert values(reader) == values(batches)


def test_python_chain_equals_its_config():
    chain = Multiprocess(Batch(Shuffle(Memory({"x": np.arange(20)})), 8), num_workers=2)
    with reader_main(numbers(20, "shuffle", {"batch": 8}), "train") as reader:
        assert [values(chain), values(chain)] == [values(reader), values(reader)]
    chain.close()


def test_a_decorator_inherits_spec_length_and_reinit():
    class Source(FileReader):
        reinits = 0

        def __len__(self):
            return 3

        def read(self, index):
            return {"x": index}

        def reinit(self):
            self.reinits += 1

    class Plain(DecoratedReader):
        pass

    source = Source()
    holder = ReaderHolder(Plain(source))
    assert (len(holder), holder.spec) == (3, source.spec)
    assert values(holder) == values(holder) == [0, 1, 2]
    assert source.reinits == 2


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_a_stream_comes_after_the_samples_before_it(workers):
    def generate():
        yield from ({"x": x} for x in range(50))
        raise KeyError("gone")

    got = []
    with reader_main(config_of(generate, num_workers=workers), "train") as reader, pytest.raises(KeyError):
        got.extend(reader)
    assert values(got) == list(range(50))


def test_an_epoch_is_never_silently_empty():
    dropping = {"batch": {"batch_size": 8, "drop_last": True}}
    with pytest.raises(ReaderError, match="5 samples and batch_size is 8"):
        read(numbers(5, dropping, num_workers=4))
    with pytest.raises(ReaderError, match="no batches"):
        read(streamed_numbers(5, dropping))
    assert values(read(numbers(5, {"batch": 8}, num_workers=4))) == [[0, 1, 2, 3, 4]]
