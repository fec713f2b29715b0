"""A disk cache behind `read_file`, where the data lies in the files and not in the table."""

from feedline import readers as r


def read(folder, root="", **options):
    made = []
    table = r.Memory({"image": ["a.txt", "b.txt"]})
    lengths = Length(r.ReadFile(r.Shuffle(table), root))
    cache = r.Cache(lengths, folder, **options)
    lengths.made = made
    with r.ReaderHolder(cache) as holder:
        return sorted(int(sample["length"]) for sample in holder), len(made)


class Length(r.Transform):
    random = False

    def apply(self, sample):
        self.made.append(1)
        return {"length": len(sample["image"])}


def fill(folder, *texts):
    folder.mkdir(exist_ok=True)
    for name, text in zip("ab", texts, strict=True):
        (folder / f"{name}.txt").write_text(text)


def test_a_changed_file_is_read_again(tmp_path):
    fill(tmp_path / "data", "x", "xx")
    assert read(tmp_path / "cache", tmp_path / "data") == ([1, 2], 2)
    assert read(tmp_path / "cache", tmp_path / "data") == ([1, 2], 0)
    fill(tmp_path / "data", "x", "xxxx")
    assert read(tmp_path / "cache", tmp_path / "data") == ([1, 4], 1)
