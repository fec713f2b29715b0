"""The plug-in's own test. Install the plug-in, then run pytest in this folder."""

from feedline.registry import check_reader


def test_the_reader_keeps_feedlines_guarantees(tmp_path):
    for number in range(10):
        (tmp_path / f"{number}_word{number}.jpg").write_bytes(bytes([number]))
    steps = ["shuffle", {"batch": {"batch_size": 4}}]
    check_reader({"TrainReader": {"reader_function": "named_images", "path": tmp_path, "decorators": steps}})
