"""CPU time for each row of CSV and JSONL, and how well Parquet that is sorted by class is mixed.

python benchmarks/rows.py
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline import reader_main

ROWS, BATCH, CLASSES = 50_000, 256, 1000


def shuffled(kind: str, path: Path, **options: Any) -> Any:
    section = {"reader_function": kind, "path": path, "decorators": ["shuffle", {"batch": BATCH}], **options}
    return reader_main({"TrainReader": section}, "train")


def microseconds(reader: Any) -> float:
    times = []
    with reader:
        for _ in range(5):
            began = time.process_time()
            rows = sum(len(batch["label"]) for batch in reader)
            times.append(1e6 * (time.process_time() - began) / rows)
    return min(times)


def main(folder: Path) -> None:
    names = [*(f"x{number}" for number in range(9)), "label", "name"]
    values = np.random.default_rng(0).normal(size=(ROWS, 9)).round(4).tolist()
    rows = [[*row, number % 10, f"item {number}"] for number, row in enumerate(values)]
    (folder / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in [names, *rows]))
    (folder / "a.jsonl").write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows))
    types = {**dict.fromkeys(names[:9], "float32"), "label": "int64"}
    print(f"csv: {microseconds(shuffled('csv', folder / 'a.csv', types=types)):.1f} us a row")
    print(f"jsonl: {microseconds(shuffled('jsonl', folder / 'a.jsonl')):.1f} us a row")
    pq.write_table(pa.table({"label": np.arange(1000 * CLASSES) // 1000}), folder / "a.parquet", row_group_size=1000)
    for window in (16, None):
        with shuffled("parquet", folder / "a.parquet", window_blocks=window) as reader:
            classes = np.mean([len(set(reader.read_next()["label"].tolist())) for _ in range(50)])
        print(f"sorted parquet, window_blocks {window}: {classes:.0f} classes in a batch of {BATCH}")
    print(f"a full shuffle: {CLASSES * (1 - (1 - 1 / CLASSES) ** BATCH):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
