import numpy as np
import pytest

from feedline import check_reader, reader_main
from feedline.readers import ConfigError, DataError, ReaderError
from support import config_of, needs, read

pytestmark = pytest.mark.usefixtures("in_tmp_path")
IMAGES = np.random.default_rng(0).integers(0, 255, (10, 4, 3), np.uint8)
ARRAYS = {"image": IMAGES, "label": np.arange(10).astype(">i4"), "name": np.array([f"é{n}" for n in range(10)])}


def save_hdf5(path, **arrays):
    import h5py

    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            text = array.dtype.kind == "U"
            file.create_dataset(
                name, data=array.tolist() if text else array, compression="gzip" if array.ndim else None
            )


@pytest.mark.parametrize(
    ("reader", "save"),
    [("numpy", np.savez), ("numpy", np.savez_compressed), pytest.param("hdf5", save_hdf5, marks=needs("h5py"))],
)
def test_arrays_are_fields_and_files_follow_each_other(reader, save):
    for name, rows in (("a.npz", slice(3)), ("b.npz", slice(3, None))):
        save(name, **{field: np.asfortranarray(array[rows]) for field, array in ARRAYS.items()}, version=np.array(2))
    config = config_of(reader, "shuffle", {"batch": 10}, path="*.npz")
    [batch] = read(config)
    order = batch["label"]
    assert sorted(order) == list(range(10)) and order.dtype == np.int32
    assert np.array_equal(batch["image"], IMAGES[order]) and batch["name"] == [f"é{n}" for n in order]
    check_reader(config_of(reader, "balance", {"batch": 3}, path="*.npz"), workers=[1])
    opened = reader_main(config_of(reader, path="b.npz", columns={"y": "label"}, on_error="skip"), "train")
    assert opened.read_next() == {"y": 3} and opened.origins[0].endswith("b.npz, row 0")
    opened.close()
    save("b.npz", label=np.arange(99))
    with pytest.raises(ReaderError, match="has changed"):
        list(opened)


def test_an_npy_file_is_mapped():
    huge = np.lib.format.open_memmap("huge.npy", "w+", np.uint8, (1 << 20, 1 << 10))
    huge[-1] = 7
    huge.flush()
    assert (
        reader_main(config_of("numpy", {"batch": 1}, path="huge.npy"), "train").batch_at((1 << 20) - 1)["x"].min() == 7
    )
    np.save("named.npy", np.array([(1, 2.5)], [("a", "i8"), ("b", "f4")]))
    assert read(config_of("numpy", path="named.npy")) == [{"a": 1, "b": 2.5}]


def test_mistakes():
    np.savez("mnist.npz", x_train=IMAGES, x_test=IMAGES[:2])
    np.save("objects.npy", np.array([{}, {}]))
    np.save("cut.npy", IMAGES)
    with open("cut.npy", "r+b") as file:
        file.truncate(150)
    for keys, error, message in (
        ({"path": "mnist.npz"}, ConfigError, "differ in length.*`columns`"),
        ({"path": "mnist.npz", "columns": ["xtrain"]}, ConfigError, "Did you mean 'x_train'"),
        ({"path": "objects.npy"}, DataError, "only unpickling"),
        ({"path": "cut.npy"}, DataError, "cut.npy cannot be read"),
    ):
        with pytest.raises(error, match=message):
            read(config_of("numpy", **keys))
