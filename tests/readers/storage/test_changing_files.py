"""Files, and the working directory, change after a reader is built."""

import os
import pickle
import shutil
import time

import pytest

from feedline import readers as r
from records import write_tar

KINDS = ["tfrecord", "tfrecord gzip", "tar", "mindrecord", "lmdb"]


def write(kind, path, labels, size=200):
    """Returns the reader's class, and the file that holds the data."""
    if kind == "tar":
        members = [pair for n, label in enumerate(labels) for pair in ((f"{n}.label", label), (f"{n}.x", "x" * size))]
        return r.WebDataset, write_tar(path, [(name, text.encode()) for name, text in members])
    writer, reader = {
        "tfrecord": (r.TFRecordWriter, r.TFRecord),
        "tfrecord gzip": (lambda path: r.TFRecordWriter(path, compression="gzip"), r.TFRecord),
        "mindrecord": (lambda path: r.MindRecordWriter(path, {"image": "bytes", "label": "string"}), r.MindRecord),
        "lmdb": (r.LMDBWriter, r.LMDB),
    }[kind]
    with writer(path) as open_writer:
        for label in labels:
            open_writer.write({"image": b"x" * size, "label": label})
    return reader, path / "data.mdb" if kind == "lmdb" else path


def overwrite(source, target, keep_times):
    before = target.stat()
    time.sleep(0.02)  # File times are coarse.
    shutil.copyfile(source, target)
    if keep_times:
        os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("keep_times", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_copied_over_is_refused_and_then_read_anew(kind, keep_times, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    reader, file = write(kind, tmp_path / "old/a", ["old"] * 40)
    _, other = write(kind, tmp_path / "new/a", ["old"] * 20 + ["new"] + ["old"] * 19)
    with r.ReaderHolder(r.Batch(reader(tmp_path / "old/a"), 10)) as batches:
        assert len(list(batches)) == 4
        overwrite(other, file, keep_times)
        with pytest.raises(r.ReaderError, match="overwritten"):
            list(batches)
    assert list(reader(tmp_path / "old/a"))[20]["label"] in ("new", b"new")


@pytest.mark.parametrize("kind", KINDS)
def test_a_touched_file_and_a_copy_on_another_host_are_the_same_file(kind, tmp_path, monkeypatch):
    reader_class, file = write(kind, tmp_path / "a", ["old"] * 4)
    with r.ReaderHolder(reader_class(tmp_path / "a")) as holder:
        holder.read_next()
        state, sent, labels = holder.state_dict(), pickle.dumps(holder.reader), [row["label"] for row in holder]
        os.utime(file, (1, 1))
        assert [row["label"] for row in holder] == labels
    os.replace(shutil.copyfile(file, tmp_path / "copy"), file)
    with pytest.raises(r.ReaderError, match="replaced"):
        list(pickle.loads(sent))
    monkeypatch.setattr("platform.node", lambda: "another host")
    with r.ReaderHolder(pickle.loads(sent)) as holder:
        holder.load_state_dict(state)
        assert [row["label"] for row in holder] == labels[1:]
    with r.ReaderHolder(reader_class(tmp_path / "a")) as holder:
        holder.load_state_dict(state)
        assert len(list(holder)) == 3


def test_a_large_file_is_compared_in_parts_and_a_touch_draws_a_warning(tmp_path, caplog):
    _, file = write("tfrecord", tmp_path / "a", ["old"] * 600, size=4000)
    _, other = write("tfrecord", tmp_path / "b", ["new"] * 600, size=4000)
    reader = r.TFRecord(file)
    time.sleep(0.02)
    file.chmod(0o600)
    assert reader.read(0)["label"] == b"old" and not caplog.text
    file.touch()
    assert reader.read(0)["label"] == b"old" and "new modification time" in caplog.text
    overwrite(other, file, keep_times=True)
    with pytest.raises(r.ReaderError, match="overwritten"):
        reader.read(0)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [*KINDS, "label_list", "label_list that needs mending", "image_folder"])
def test_relative_paths_survive_chdir(kind, workers, tmp_path, monkeypatch):
    def build(label):
        if kind in KINDS:
            return write(kind, tmp_path / label / "b", [label] * 3)[0]("b")
        os.mkdir("set")
        (tmp_path / label / "set/a.png").write_text(label)
        (tmp_path / label / "list").write_text(f"{' ' * ('mending' in kind)}a.png\tword\n")
        return r.ImageFolder("set") if kind == "image_folder" else r.LabelList("list", "set", with_path=True)

    readers = []
    for label in ("one", "two"):  # The second folder has other data under the same names.
        (tmp_path / label).mkdir()
        monkeypatch.chdir(tmp_path / label)
        readers.append(build(label))
    with r.ReaderHolder(r.Multiprocess(readers[0], workers)) as holder:
        [sample, *_] = holder
    if kind in KINDS:
        assert sample["label"] in ("one", b"one")
    else:
        assert (sample["image"], sample["path"]) == (b"one", os.path.join("set", "a.png"))


def test_a_worker_without_the_working_folder_uses_its_own(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    write("tfrecord", tmp_path / "here/a", ["word"])
    sent = pickle.dumps(r.TFRecord("a"))
    monkeypatch.chdir(tmp_path)  # Windows cannot rename the working folder.
    monkeypatch.chdir((tmp_path / "here").rename(tmp_path / "there"))
    assert pickle.loads(sent).read(0)["label"] == b"word"


@pytest.mark.parametrize("change", ["removed", "cut"])
@pytest.mark.parametrize("kind", [*KINDS, "csv", "jsonl"])
def test_a_source_that_vanishes_or_changes_is_never_skipped(kind, change, tmp_path):
    if kind in KINDS:
        reader, file = write(kind, tmp_path / "a", ["old"] * 4)
    else:
        reader, file = r.CSV if kind == "csv" else r.JSONL, tmp_path / "a"
        file.write_text("label\nold\n" if kind == "csv" else '{"label": "old"}\n')
    chain = r.OnError(reader(tmp_path / "a"), "skip", max_bad_share=1)
    chain.close()
    file.unlink() if change == "removed" else file.write_bytes(b"short")
    with pytest.raises(r.ReaderError, match=r"is gone|overwritten"):
        list(chain)
