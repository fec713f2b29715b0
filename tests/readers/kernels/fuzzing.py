"""Seeds, mutations and long runs for the two kernels that read untrusted bytes. The tests make short runs of these.

fuzzing.py fuzz jpeg FOLDER        libFuzzer under ASan and UBSan, for --minutes of CPU time. Needs Clang.
fuzzing.py compare records         --count mutated inputs, each of which must be declined or equal the library's result.
"""

import argparse
import os
import random
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from feedline.readers import kernels
from feedline.readers.files.tfrecord.example import parse_example, serialize_example
from feedline.readers.files.tfrecord.framing import framed, unframed
from feedline.readers.kernels import jpeg
from feedline.readers.kernels.records import parse_records
from feedline.readers.storage.image_headers import jpeg_header

HARNESSES = Path(__file__).resolve().parent / "harnesses"
SOURCES = HARNESSES.parents[3] / "readers/kernels/src"
SAMPLINGS = (0x111111, 0x211111, 0x221111)
#: Segments that cameras and editors add: a comment, EXIF, Adobe's, and a colour profile in two parts.
EXTRAS = (
    [(0xFE, b"a comment")],
    [(0xE1, b"Exif\0\0II*\0\x08\0\0\0\0\0")],
    [(0xEE, b"Adobe\0\x64\0\0\0\0\1")],
    [(0xE2, b"ICC_PROFILE\0\1\2one"), (0xE2, b"ICC_PROFILE\0\2\2two")],
)


def random_jpeg(rng, height, width):
    """Noise, smooth shades or hard edges, in any of the forms that the kernel takes."""
    grain = rng.choice([1, 3, 12])
    channels = 1 if rng.random() < 0.15 else 3
    noise = np.random.default_rng(rng.getrandbits(32)).integers(
        0, 256, (height // grain + 1, width // grain + 1, channels)
    )
    pixels = cv2.resize(noise.astype(np.uint8), (width, height))
    if rng.random() < 0.2:
        pixels = (pixels > 127).astype(np.uint8) * 255
    options = {
        cv2.IMWRITE_JPEG_QUALITY: rng.choice([5, 50, 75, 95, 100]),
        cv2.IMWRITE_JPEG_OPTIMIZE: rng.choice([0, 1]),
        cv2.IMWRITE_JPEG_RST_INTERVAL: rng.choice([0, 0, 1, 5]),
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: rng.choice(SAMPLINGS if width > 4 else SAMPLINGS[:1]),
    }
    data = cv2.imencode(".jpg", pixels, [number for pair in options.items() for number in pair])[1].tobytes()
    extra = rng.choice(EXTRAS) if rng.random() < 0.3 else []
    return data[:2] + b"".join(struct.pack(">BBH", 255, kind, len(body) + 2) + body for kind, body in extra) + data[2:]


def random_features(rng, kinds):
    """Values for features of these kinds, in any order."""
    features = {}
    for name, kind in rng.sample(sorted(kinds.items()), len(kinds)):
        count = rng.choice([0, 1, 3, 40, 150])
        if kind == "integers":
            widths = rng.choice([[1], [7, 7, 7, 7, 15], [14, 21, 30], [7, 49, 56], [1, 57, 64]])
            features[name] = np.array([rng.getrandbits(rng.choice(widths)) for _ in range(count)], np.uint64).view("i8")
        else:
            features[name] = (
                [rng.randbytes(count)] if kind == "bytes" else np.frombuffer(rng.randbytes(4 * count), "f4")
            )
    return features


def random_kinds(rng):
    names = rng.sample(["a", "b", "ids", "label", "图像", "n" * 130], rng.randint(1, 4))
    return {name: rng.choice(["integers", "integers", "floats", "bytes"]) for name in names}


def seeds(parser, rng):
    """JPEG files, or pairs of Examples with the same features."""
    if parser == "jpeg":
        sizes = [(rng.randint(1, 40), rng.randint(1, 40)) for _ in range(118)] + [(170, 200), (64, 500)]
        return [random_jpeg(rng, *size) for size in sizes]
    kinds = [random_kinds(rng) for _ in range(120)]
    return [[serialize_example(random_features(rng, kind), {}) for _ in range(2)] for kind in kinds]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, span, way = rng.randrange(len(data) or 1), rng.choice([1, 1, 2, 8, 64]), rng.randrange(10)
        if way < 4 and data:
            data[at] ^= 1 << rng.randrange(8)
        elif way < 6:
            data[at : at + 1] = [rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])]
        elif way == 6:
            data[at : at + span] = rng.choice([bytes(span), rng.randbytes(span)])
        elif way == 7:
            data[at:at] = rng.choice([data[at : at + span], rng.randbytes(span)])
        else:
            del data[at : at + span if way == 8 else None]
    return bytes(data)


def mutants(parser, seed, count):
    rng = random.Random(seed)
    for number in range(count):
        if not number % 5000:
            originals = seeds(parser, rng)
        original = rng.choice(originals)
        yield mutated(rng, original) if parser == "jpeg" else rng.sample([original[0], mutated(rng, original[1])], 2)


def harness_input(parser, case):
    return case if parser == "jpeg" else struct.pack("<H", len(case[0])) + b"".join(case)


def compare_jpeg(rng, data):
    """Whether the kernel took it. If it did, libjpeg must give those pixels without a warning."""
    sizes = np.empty((1, 3), np.int32)
    kernels.native.jpeg_sizes((data,), sizes)
    height, width, _ = sizes[0].tolist()
    if not height:
        return False
    color, top, left = rng.choice(kernels.COLORS), rng.randrange(height), rng.randrange(width)
    rows, columns = rng.randint(1, height - top), rng.randint(1, width - left)
    whole = jpeg.decode(data, color, 0, 0, height, width)
    part = jpeg.decode(data, color, top, left, rows, columns)
    if whole is None and part is None:
        return False
    expected, header = simplejpeg.decode_jpeg(data, color), jpeg_header(data)
    assert header[:2] == (height, width) and header[3] and (header[2] == 1 or sizes[0, 2])
    assert whole is None or np.array_equal(whole, expected)
    assert np.array_equal(part, expected[top : top + rows, left : left + columns])
    shrink = rng.choice([2, 4, 8])
    height, width, top, left = -(-height // shrink), -(-width // shrink), top // shrink, left // shrink
    rows, columns = rng.randint(1, height - top), rng.randint(1, width - left)
    if (small := jpeg.decode(data, color, top, left, rows, columns, shrink)) is not None:
        expected = simplejpeg.decode_jpeg(data, color, min_height=height, min_width=width)
        assert np.array_equal(small, expected[top : top + rows, left : left + columns])
    return True


def compare_records(rng, examples):
    """Whether the kernel took them. If it did, protobuf must give those values. Some are damaged after framing."""
    records = [mutated(rng, record) if rng.random() < 0.05 else record for record in map(framed, examples)]
    columns = parse_records(records)
    for row, record in enumerate(records if columns else ()):
        features, lists = parse_example(unframed(record))
        assert not lists and features.keys() == columns.keys()
        for name, (values, counts) in columns.items():
            own, expected = values[counts[:row].sum() :][: counts[row]], features[name]
            if isinstance(expected, list):
                assert own == expected
            else:
                assert (own.dtype, own.tobytes()) == (expected.dtype, expected.tobytes())
    return bool(columns)


def compare(parser, seed, count):
    """How many inputs gave the library's result, and how many were declined. Any other raises."""
    rng, check, tally = random.Random(seed), compare_jpeg if parser == "jpeg" else compare_records, Counter()
    for case in mutants(parser, seed, count):
        try:
            tally["same" if check(rng, case) else "declined"] += 1
        except Exception as error:
            raise AssertionError(f"the kernel and the library differ on {case!r}") from error
    return tally


def build(parser, program, *command):
    sources = [HARNESSES / f"fuzz_{parser}.c", SOURCES / "common.c", *SOURCES.glob(f"{parser}*.c")]
    sources += SOURCES.glob("render*.c") if parser == "jpeg" else []
    checks = ["-ffp-contract=off", "-std=c11", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([*command, *checks, "-I", SOURCES, *sources, "-o", program], check=True, timeout=900)


def fuzz(parser, folder, minutes):
    """libFuzzer's own limit is on the clock, so it is run again until the CPU time is spent."""
    corpus, program = folder / "corpus", folder / f"fuzz_{parser}"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, case in enumerate(seeds(parser, random.Random(0))):
        (corpus / f"seed{number}").write_bytes(harness_input(parser, case))
    # Tracing each comparison makes the decoder's loops ten times slower, and its few magic numbers are in the seeds.
    coverage = ["-fno-sanitize-coverage=trace-cmp"] if parser == "jpeg" else []
    build(parser, program, "clang", "-O2", "-g", "-fsanitize=fuzzer", *coverage)

    def cpu_seconds():
        return sum(os.times()[2:4])

    start = cpu_seconds()
    while (left := 60 * minutes - (cpu_seconds() - start)) > 0:
        options = [f"-max_total_time={min(int(left) + 20, 300)}", "-max_len=8192", f"-artifact_prefix={folder}/"]
        done = subprocess.run([program, corpus, *options], capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(f"{done.stderr[-6000:]}\n{parser}: FAILED. The input is in {folder}.")
        print(f"{(cpu_seconds() - start) / 60:.1f} CPU minutes:", *done.stderr.splitlines()[-2:], flush=True)
    print(f"{parser}: PASSED after {(cpu_seconds() - start) / 60:.1f} CPU minutes")


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("action", choices=["fuzz", "compare"])
    arguments.add_argument("parser", choices=["jpeg", "records"])
    arguments.add_argument("folder", type=Path, nargs="?", default=Path("build/fuzzing"))
    arguments.add_argument("--minutes", type=float, default=20)
    arguments.add_argument("--count", type=int, default=100_000)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    if options.action == "fuzz":
        fuzz(options.parser, options.folder / options.parser, options.minutes)
    else:
        print(
            f"{options.parser}, {kernels.path_in_use()}: {dict(compare(options.parser, options.seed, options.count))}"
        )


if __name__ == "__main__":
    main()
