import json
import time

import pytest

from feedline.readers import ConfigError, Profiler
from feedline.registry import reader_main
from support import config_of, digests, numbers, read, run_feedline, streamed_numbers

BATCH = {"batch": {"batch_size": 4}}


def slow(sample):
    time.sleep(0.005)
    return sample


def quick(sample):
    return sample


def step(function):
    return {"map": {"function": function, "random": False}}


def profiled(config, pause=0.0):
    with reader_main(config, "train") as reader, Profiler(reader) as profile:
        for _ in reader:
            time.sleep(pause)
    return profile


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("source", "last"), [(numbers, []), (numbers, ["prefetch"]), (streamed_numbers, [])])
def test_names_the_slow_step(source, workers, last):
    steps = [step(quick), step(slow), step(quick), BATCH, {"multiprocess": {"num_workers": workers}}, *last]
    summary = profiled(source(80, *steps)).summary()
    assert summary["bottleneck"] == "map(slow)"
    assert "The bottleneck is map(slow)" in summary["advice"]
    assert (summary["batches"], summary["samples"]) == (20, 80)
    found = next(row for row in summary["steps"] if row["step"] == "map(slow)")
    assert (found["samples"], found["runs_in"]) == (80, "workers" if workers else "caller")
    assert found["seconds_per_sample"] >= 0.005
    assert found["share"] == max(row["share"] for row in summary["steps"])
    assert sum(row["share"] for row in summary["steps"]) == pytest.approx(1)
    assert [(queue["step"], queue["capacity"]) for queue in summary["queues"]] == (
        [("multiprocess", 4)] * bool(workers) + [("prefetch", 2)] * bool(last)
    )


def test_a_slow_step_after_the_workers_should_move_into_them():
    profile = profiled(numbers(80, {"multiprocess": {"num_workers": 2}}, step(slow), BATCH))
    assert profile.summary()["bottleneck"] == "map(slow)"
    assert "put it before multiprocess" in str(profile)


@pytest.mark.parametrize(("before", "after", "advised"), [([], [], True), ([], ["cache"], False), ([BATCH], [], False)])
def test_a_cache_is_advised_only_where_one_can_be_added(before, after, advised):
    summary = profiled(numbers(40, *before, {"map": {"function": slow, "random": False}}, *after)).summary()
    assert summary["bottleneck"] == "map(slow)"
    assert ("cache" in summary["advice"]) == advised


def test_a_slow_stream_is_charged_to_the_caller():
    def generate():
        return (slow({"x": x}) for x in range(80))

    summary = profiled(config_of("generator", step(quick), BATCH, function=generate, num_workers=2)).summary()
    assert summary["bottleneck"] == "generator"
    assert "give it an index" in summary["advice"]


def test_a_slow_consumer_is_named_and_finds_the_queue_filled():
    summary = profiled(numbers(24, BATCH, "prefetch"), pause=0.25).summary()
    assert summary["bottleneck"] == "consumer"
    assert max(ready for _, ready in summary["queues"][0]["ready"]) == 2


def test_it_can_come_and_go_within_an_epoch_and_changes_no_batch():
    config = numbers(160, "shuffle", step(slow), BATCH, num_workers=2)
    with reader_main(config, "train") as reader:
        batches = [reader.read_next() for _ in range(5)]
        with Profiler(reader) as profile:
            batches += [reader.read_next() for _ in range(25)]
            with pytest.raises(ConfigError, match="already"), Profiler(reader):
                pass
        batches += iter(reader.read_next, None)
    assert digests(batches) == digests(read(config))
    assert (profile.summary()["batches"], profile.summary()["bottleneck"]) == (25, "map(slow)")


def test_nothing_read_names_no_bottleneck():
    with reader_main(numbers(4), "train") as reader, Profiler(reader) as profile:
        pass
    assert "Too few batches" in str(profile)


def test_the_command_prints_a_table_and_writes_json_and_a_trace(tmp_path):
    (tmp_path / "mine.py").write_text("import time\ndef nap(sample):\n    time.sleep(0.005)\n    return sample\n")
    (tmp_path / "c.yml").write_text(
        f"TrainReader: {{reader_function: memory, data: {{x: {list(range(16))}}}, num_workers: 2,\n"
        "  decorators: [map: {function: 'mine,nap'}, batch: {batch_size: 4}]}"
    )
    done = run_feedline("profile", "-c", "c.yml", "-n", 20, "--json", "p.json", "--trace", "t.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "ms/sample" in done.stdout
    assert "of 4 ready on average" in done.stdout
    assert "The bottleneck is map(nap)" in done.stdout
    assert json.loads((tmp_path / "p.json").read_text())["samples"] == 80
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    naps = [event for event in events if event["name"] == "map(nap)"]
    assert len({event["pid"] for event in naps}) == 2
    assert all(event["dur"] >= 5000 * event["args"]["rows"] for event in naps)
    assert sum(event["name"] == "waiting for data" for event in events) == 20
    assert {event["ph"] for event in events} == {"X", "M", "C"}


def test_the_command_reports_bad_samples_once(tmp_path):
    (tmp_path / "c.yml").write_text(
        "TrainReader: {reader_function: memory, data: {x: ['1', '2', x]}, on_error: skip,\n"
        "  decorators: [cast: {dtype: int32, columns: [x]}]}"
    )
    done = run_feedline("profile", "-c", "c.yml", "-n", 20, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("had 1 bad sample:")) == (0, 1)
