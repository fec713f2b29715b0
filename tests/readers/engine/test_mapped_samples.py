import numpy as np
import pytest

from feedline import readers as r


@pytest.mark.parametrize(("mode", "copied"), [("r", False), ("r+", True)])
def test_a_view_of_a_read_only_file_reaches_the_next_step_uncopied(tmp_path, mode, copied):
    np.save(tmp_path / "clips.npy", np.arange(200).reshape(2, 100))
    clips = np.load(tmp_path / "clips.npy", mmap_mode=mode)

    class Clips(r.FileReader):
        def __len__(self):
            return 2

        def read(self, index):
            return {"clip": clips[index]}

    class Start(r.Transform):
        def apply(self, sample):
            return {"start": int(sample["clip"][0]), "copied": not np.shares_memory(sample["clip"], clips)}

    assert list(Start(Clips())) == [{"start": 0, "copied": copied}, {"start": 100, "copied": copied}]
