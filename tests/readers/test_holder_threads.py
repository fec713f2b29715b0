import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedline.registry import reader_main
from support import numbers, read, streamed_numbers, values


def slowly(sample):
    time.sleep(0.001)
    return sample


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("workers", [0, 1])
def test_threads_that_share_a_reader_get_each_batch_once(source, workers):
    with reader_main(source(60, {"map": slowly}, {"batch": 2}, num_workers=workers), "train") as reader:
        with ThreadPoolExecutor(3) as pool:
            parts = [pool.submit(lambda: values(iter(reader.read_next, None))) for _ in range(3)]
        assert sorted(batch for part in parts for batch in part.result()) == values(reader)


@pytest.mark.parametrize("ending", ["close", "reinit"])
def test_ending_a_pass_waits_for_the_batch_that_another_thread_reads(ending):
    entered = threading.Event()

    def announce(sample):
        entered.set()
        time.sleep(0.02)
        return sample

    reader = reader_main(numbers(4, {"map": announce}, {"batch": 2}), "train")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(reader.read_next)
        assert entered.wait(20)
        getattr(reader, ending)()
    assert values([first.result(), reader.read_next()]) == [[0, 1], [2, 3] if ending == "close" else [0, 1]]


def test_a_pickled_holder_goes_on_from_its_place():
    config = numbers(8, "shuffle", {"batch": 2})
    reader = reader_main(config, "train")
    reader.read_next()
    assert values(iter(pickle.loads(pickle.dumps(reader)).read_next, None)) == values(read(config))[1:]
