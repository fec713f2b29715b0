import collections
import gc
import json
import types

import numpy as np
import pytest

from feedline.readers import ConfigError, Memory, ReaderError
from feedline.registry import reader_main
from support import config_of, needs, numbers, read, run_python, streamed_numbers, values

pytestmark = needs("torch")
with_and_without_prefetch = pytest.mark.parametrize("prefetch", [0, 3])


def loader_of(config, **options):
    from feedline.readers.pytorch import TorchLoader

    return TorchLoader(reader_main(config, "train"), **options)


def rows(count):
    """Large enough to stay in the workers' shared memory."""
    data = {"x": np.arange(count * 1024, dtype=np.float32).reshape(count, 1024)}
    return config_of("memory", {"batch": 2}, data=data, num_workers=1)


def test_a_program_may_group_a_readers_rows():
    from torch.utils.data import BatchSampler

    loader = loader_of(numbers(5))
    assert not hasattr(loader, "sampler")
    groups = BatchSampler(loader.reader, 2, drop_last=False)
    assert (len(groups), list(map(values, groups))) == (3, [[0, 1], [2, 3], [4]])


def test_tensors_are_the_readers_arrays():
    seen = []
    with loader_of(rows(6), device="cpu") as loader:
        read_next = loader.reader.read_next
        loader.reader.read_next = lambda: seen.append(read_next()) or seen[-1]
        addresses = [batch["x"].data_ptr() for batch in loader]
    assert addresses == [batch["x"].ctypes.data for batch in seen[:-1]]
    assert not seen[0]["x"].flags.owndata


@with_and_without_prefetch
def test_a_view_of_a_tensor_keeps_its_batchs_memory_and_other_memory_is_reused(prefetch):
    kept, addresses = [], set()
    with loader_of(rows(3000), prefetch=prefetch) as loader:
        for number, batch in enumerate(loader):
            addresses.add(batch["x"].data_ptr())
            if number < 3:
                kept.append(batch["x"][1, :2])
    del loader, batch
    gc.collect()
    assert [view.tolist() for view in kept] == [[1024, 1025], [3072, 3073], [5120, 5121]]
    assert len(addresses) < 750  # Of 1,500 batches.


def test_numbers_become_tensors_at_any_depth_and_the_rest_stays():
    import torch

    from feedline.readers.pytorch import TorchLoader

    def awkward(sample):
        return {
            "flipped": np.arange(3)[::-1],
            "big_endian": np.arange(3, dtype=">i4"),
            "read_only": np.frombuffer(b"\x01\x02", np.uint8),
            "scalar": np.float32(0.5),
            "nested": [{"a": np.ones(2, bool)}],
            "text": ["a"],
            "dates": np.array(["2020-01-01"], "datetime64[D]"),
        }

    [sample] = loader_of(numbers(1, {"map": awkward}))
    tensors = [sample[name] for name in ("flipped", "big_endian", "read_only", "scalar")] + [sample["nested"][0]["a"]]
    assert [tensor.tolist() for tensor in tensors] == [[2, 1, 0], [0, 1, 2], [1, 2], 0.5, [True, True]]
    assert [tensor.dtype for tensor in tensors] == [torch.int64, torch.int32, torch.uint8, torch.float32, torch.bool]
    assert sample["text"] == ["a"]
    assert isinstance(sample["dates"], np.ndarray)
    assert [sample["x"].device.type for sample in TorchLoader(Memory({"x": np.ones((1, 2))}), "meta")] == ["meta"]


def test_it_is_an_iterable_dataset():
    from torch.utils.data import DataLoader

    config = numbers(10, "shuffle", {"batch": 4}, num_workers=1)
    with reader_main(config, "train") as reader, loader_of(config) as loader:
        outer = DataLoader(loader, batch_size=None)
        assert len(outer) == 3
        assert [values(outer), values(outer)] == [values(reader), values(reader)]
    assert values(DataLoader(loader_of(numbers(3)), batch_size=2)) == [[0, 1], [2]]
    forked = iter(DataLoader(loader, batch_size=None, num_workers=1))
    with pytest.raises(ConfigError, match="Give the DataLoader num_workers=0"):
        next(forked)
    forked._shutdown_workers()  # Left to the garbage collector, this takes five seconds.


@with_and_without_prefetch
@pytest.mark.parametrize("source", [numbers, streamed_numbers])
def test_state_and_epoch_are_the_consumers(source, prefetch):
    config = source(10, "shuffle", {"batch": 2})
    reader, loader = reader_main(config, "train"), loader_of(config, prefetch=prefetch)
    for _ in range(2):
        for expected, batch in zip(reader, loader, strict=True):
            assert values([batch]) == values([expected])
            assert (loader.epoch, loader.state_dict()) == (reader.epoch, reader.state_dict())
        assert (loader.epoch, loader.state_dict()) == (reader.epoch, reader.state_dict())
    first = next(iter(loader))
    loader.close()
    loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert values([first, *loader]) == values(reader)


@with_and_without_prefetch
def test_an_error_comes_after_the_batches_before_it(prefetch):
    loader, seen = loader_of(numbers(9, {"map": lambda s: {"x": 8 // (4 - int(s["x"]))}}), prefetch=prefetch), []
    with pytest.raises(ZeroDivisionError):
        for sample in loader:
            seen.append(int(sample["x"]))
    assert seen == [2, 2, 4, 8]
    assert loader.state_dict()["cursor"] == 4


def test_an_old_pass_does_not_deliver_what_it_prefetched():
    loader = loader_of(numbers(9), prefetch=2)
    old = iter(loader)
    next(old)
    assert len(list(loader)) == 9
    with pytest.raises(ReaderError, match="ended by a newer one"):
        next(old)


def test_pin_memory_works_with_or_without_a_gpu(caplog):
    import torch

    on_gpu = torch.cuda.is_available()
    with loader_of(rows(6), pin_memory=True) as loader:
        assert [batch["x"].is_pinned() for batch in loader] == [on_gpu] * 3
    assert ("has no effect" in caplog.text) != on_gpu
    with loader_of(rows(60), device="cuda" if on_gpu else "cpu", pin_memory=True, prefetch=2) as loader:
        assert [batch["x"].tolist() for batch in loader] == values(read(rows(60)))


def test_only_the_adapter_needs_torch():
    code = "import sys; sys.modules['torch'] = None; import feedline.registry, feedline.readers.pytorch"
    assert "Run: pip install torch" in run_python("-c", code).stderr


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_reader_as_a_map_style_data_set_is_refused_with_the_remedy(shuffle):
    from torch.utils.data import DataLoader

    with pytest.raises(ConfigError, match="TorchLoader"):
        list(DataLoader(reader_main(numbers(4), "train"), shuffle=shuffle))


@with_and_without_prefetch
def test_origins_are_those_of_the_batch_in_use_and_a_look_costs_no_epoch(prefetch):
    loader = loader_of(numbers(12, "shuffle", {"batch": 2}), prefetch=prefetch)
    next(iter(loader))
    assert [loader.origins for _ in loader] == [loader.reader.origins_at(step) for step in range(6)]


def test_tensors_in_any_container_reach_the_device_and_cuda_waits_for_the_first_pass(monkeypatch):
    import torch

    pair, asked = collections.namedtuple("pair", "ids mask"), []
    held = {"a": collections.UserDict(b=pair(np.zeros(2), types.MappingProxyType({"c": torch.ones(2)})))}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: asked.append(1))
    config = numbers(2, {"batch": {"batch_size": 2, "collate": lambda _: held}})
    loader = loader_of(config, device="meta", pin_memory=True)
    assert not asked
    [batch] = loader
    assert type(batch["a"]) is collections.UserDict
    assert (batch["a"]["b"].ids.device.type, batch["a"]["b"].mask["c"].device.type) == ("meta", "meta")
    assert isinstance(held["a"]["b"].ids, np.ndarray)
