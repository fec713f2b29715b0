"""What follows from steps stating their traits. Where no result is right, the chain is refused."""

import io
import tarfile

import numpy as np
import pytest

from feedline import reader_main
from feedline import readers as r


def numbers(count):
    return r.Memory({"x": np.arange(count)})


def text_lines():
    return r.Memory([{"image": np.full((32, 20, 3), n, np.uint8), "label": chr(97 + n)} for n in range(12)])


def two_epochs(chain, look):
    with r.ReaderHolder(chain) as reader:
        return [[look(row) for row in reader] for _ in range(2)]


def noise(sample, rng):
    return {**sample, "noise": rng.random()}


class Negate(r.DecoratedReader):
    """The example in docs/custom-readers.md."""

    def load_rows(self, tickets, job):
        chunk = job.load(self.source, tickets)
        return chunk.updated({"x": -np.asarray(chunk.columns["x"])}) if len(chunk) else chunk


class PassOn(r.StreamDecorator):
    def decorate(self, samples):
        yield from samples


def test_partners_never_come_from_the_held_out_part():
    def part(name):
        return r.Split(r.Map(text_lines(), dict), 0.5, part=name)

    held_out = {sample["label"] for sample in part("held_out")}
    assert not held_out & set("".join(sample["label"] for sample in r.JoinTextLines(part("rest"), prob=1)))
    with pytest.raises(r.ConfigError, match="bypass reaches past"):
        r.JoinTextLines(part("rest"), prob=1, bypass=1)


def test_on_error_does_not_change_what_split_holds_out():
    """No sample is bad. `skip` makes `take` a stream, and a stream is split by another rule."""

    def part(mode, on_error):
        inner = {"reader_function": "memory", "data": {"x": np.arange(40)}, "on_error": on_error}
        section = {"reader_function": "concat", "readers": [inner], "decorators": [{"take": 30}, {"split": 0.3}]}
        return {int(sample["x"]) for sample in reader_main({"TrainReader": section, "EvalReader": section}, mode)}

    assert not part("train", "raise") & part("eval", "raise")
    with pytest.raises(r.ConfigError, match="would change what split holds out"):
        part("eval", "skip")


def test_cache_does_not_freeze_random_partners():
    plain = two_epochs(r.JoinTextLines(text_lines(), prob=1), lambda sample: sample["label"])
    assert plain[0] != plain[1]
    with pytest.raises(r.ConfigError, match="cannot come after JoinTextLines"):
        r.Cache(r.JoinTextLines(text_lines(), prob=1))


def test_cache_does_not_freeze_the_sizes_of_multi_scale():

    def shapes(wrap):
        resized = r.ResizeForBatch(r.Shuffle(text_lines()), size=[32, 64])
        return two_epochs(r.MultiScale(wrap(resized), [[32, 64], [48, 64]], 3), lambda batch: batch["image"].shape)

    assert len(set(shapes(lambda chain: chain)[0])) == 2
    with pytest.raises(r.ConfigError, match="cannot come after ResizeForBatch"):
        shapes(r.Cache)


def test_ranks_draw_apart_after_a_stream_step():
    first, second = ([s["noise"] for s in r.Map(PassOn(r.Shard(numbers(8), 2, rank)), noise)] for rank in range(2))
    assert first != second


@pytest.mark.parametrize(("shard_by", "packing"), [("files", ""), ("files", "gz"), ("rows", "gz")])
def test_ranks_draw_apart_with_shard_by(shard_by, packing, tmp_path):
    for number in range(2):
        with tarfile.open(tmp_path / f"{number}.tar", f"w:{packing}") as file:
            for row in range(4):
                member = tarfile.TarInfo(f"{number}-{row}.cls")
                member.size = 1
                file.addfile(member, io.BytesIO(b"1"))
    shards = (r.WebDataset(str(tmp_path / "*.tar"), shard_by=shard_by, num_shards=2, shard_id=n) for n in range(2))
    first, second = ([sample["noise"] for sample in r.Map(shard, noise)] for shard in shards)
    assert first != second


def test_on_error_skip_does_not_switch_off_a_later_step():

    def batches(on_error):
        section = {"reader_function": "memory", "data": {"x": np.arange(4)}, "decorators": [{"batch": 2}, Negate]}
        with reader_main({"TrainReader": {**section, "on_error": on_error}}, "train") as reader:
            return [batch["x"].tolist() for batch in reader]

    assert batches("raise") == [[0, -1], [-2, -3]]
    assert batches("skip") == [[0, -1], [-2, -3]]


def test_a_step_that_keeps_the_order_resumes_on_more_ranks():

    def holder(ranks):
        return r.ReaderHolder(r.Batch(Negate(r.Shard(numbers(24), ranks, 0)), 2))

    old, new = holder(2), holder(3)
    old.read_next()
    new.load_state_dict(old.state_dict())
    assert new.read_next()["x"].tolist() == [-4, -7]


@pytest.mark.parametrize(("name", "value"), [("draws", 3), ("drops", 0.1), ("needs", "gpu")])
def test_a_transform_may_keep_an_attribute_that_no_page_reserves(name, value):
    class Mine(r.Transform):
        def __init__(self, source):
            setattr(self, name, value)

        def apply(self, sample):
            return sample

    reader = r.ReaderHolder(r.Batch(Mine(numbers(4)), 2))
    assert len(list(reader)) == len(reader) == 2


def test_a_stream_step_delivers_the_samples_before_an_error():
    def fail_at_five(sample):
        if sample["x"] == 5:
            raise ValueError("five")
        return sample

    delivered = []
    with pytest.raises(ValueError, match="five"):
        for sample in PassOn(r.Map(numbers(10), fail_at_five)):
            delivered.append(int(sample["x"]))
    assert delivered == [0, 1, 2, 3, 4]


def test_each_pass_of_repeat_has_its_own_order_of_multi_scale_batches():
    batches = r.MultiScale(r.ResizeForBatch(text_lines(), size=[32, 64]), [[32, 64], [48, 64]], 1)
    labels = [batch["label"][0] for batch in r.Repeat(batches, 2)]
    assert labels[:12] != labels[12:]


def test_a_new_step_is_held_to_the_rules_by_its_traits():
    class Backwards(r.DecoratedReader):
        traits = r.Traits(order="by_epoch")

    for later in (lambda source: r.Split(source, 0.5), lambda source: r.Balance(source, "x")):
        with pytest.raises(r.ConfigError, match="cannot come after Backwards"):
            later(Backwards(numbers(8)))


def test_an_override_of_a_built_in_step_gets_seeded_generators():
    class Noisy(r.Select):
        def apply(self, sample):
            return {"x": np.random.random()}

    first, second = ([sample["x"] for sample in Noisy(numbers(4), ["x"])] for _ in range(2))
    assert first == second and len(set(first)) == 4


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("training", [[], [{"split": 0.2}], [{"split": {"fraction": 0.3, "seed": 1}}]])
def test_sections_over_one_data_set_need_one_split(training, mode):
    source = {"reader_function": "memory", "data": {"x": np.arange(40)}}
    config = {
        "TrainReader": {**source, "decorators": training},
        "EvalReader": {**source, "decorators": [{"split": 0.3}]},
    }
    with pytest.raises(r.ConfigError, match="`split` steps differ"):
        reader_main(config, mode)
    config["TrainReader"]["decorators"] = [{"split": {"fraction": 0.3, "seed": 0}}]
    assert len(reader_main(config, mode)) == {"train": 28, "eval": 12}[mode]


def test_the_base_classes_leave_their_namespace_to_users():
    for base in (r.Transform, r.FileReader):
        assert len([name for name in dir(base) if not name.startswith("__")]) <= 30
