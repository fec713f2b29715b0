"""Files and connections of users' code, around workers."""

import pytest

from feedline.readers import WorkerError
from support import numbers, read, values

SPAWNED = {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("mode", ["w", "wb", "w+", "r+b"])
def test_spawning_a_worker_never_empties_a_file(mode, closed, tmp_path, caplog):
    path = tmp_path / "results.txt"
    path.touch()
    with open(path, mode) as log:
        path.write_text("a week of results")
        if closed:
            log.close()
        try:
            read(numbers(2, {"map": lambda sample: {**sample, "mode": log.mode}}, SPAWNED))
            said = caplog.text  # Windows reads in the calling process instead.
        except WorkerError as error:
            said = str(error)
    assert "open file" in said and "results.txt" in said
    assert path.read_text() == "a week of results"


def test_a_spawned_worker_gets_its_own_text_file_and_log(tmp_path):
    (tmp_path / "words.txt").write_text("title\né\n", "utf-16")
    (tmp_path / "log.txt").write_text("earlier\n")
    with open(tmp_path / "words.txt", encoding="utf-16") as words, open(tmp_path / "log.txt", "a") as log:
        words.readline()

        def looked_up(sample):
            print("later", file=log, flush=True)
            return {"x": words.readline()}

        assert values(read(numbers(1, {"map": looked_up}, {"batch": 1}, SPAWNED))) == [["é\n"]]
    assert (tmp_path / "log.txt").read_text() == "earlier\nlater\n"
