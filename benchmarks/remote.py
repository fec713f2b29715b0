"""Small images over HTTP on loopback, with 50 ms for each request, a cold cache and two workers.

    python benchmarks/remote.py [--rounds 3] [--peer-path FOLDER] [--peer-python PYTHON]

The peer is another feedline: the one in the folder that holds its `feedline` package, or the one that another
interpreter has. Each run is a fresh process with an empty cache, and no image is read twice. The rate is timed from
the request for the first batch, so it includes the workers' start. The time to open 40 TFRecord shards is also given.
"""

import argparse
import http.server
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import cv2
import numpy as np

LATENCY, IMAGES, BATCH_SIZE, WORKERS, SHARDS = 0.05, 100_000, 32, 2, 40


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Workers hang up when they are stopped."""


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves one content for each file extension, under any name."""

    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_GET(self):
        time.sleep(LATENCY)
        body = content = self.server.contents[self.path.rpartition(".")[2]]
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response_only(206 if wanted else 200)
        if wanted:
            body = content[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_header("Content-Range", f"bytes {wanted[1]}-{int(wanted[1]) + len(body) - 1}/{len(content)}")
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


def contents(folder):
    from feedline.readers import TFRecordWriter

    word = np.full((32, 100, 3), 230, np.uint8) - np.random.default_rng(0).integers(20, size=(32, 100, 3), dtype="u1")
    cv2.putText(word, "word", (4, 24), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    image = cv2.imencode(".jpg", word)[1].tobytes()
    with TFRecordWriter(folder / "shard") as writer:
        for _ in range(50):
            writer.write({"image": image})
    labels = "".join(f"{number}.jpg\tword\n" for number in range(IMAGES))
    return {"jpg": image, "txt": labels.encode(), "tfrecord": (folder / "shard").read_bytes()}


def measure(url, seconds):
    from feedline.readers import TFRecord
    from feedline.registry import reader_main

    section = {"reader_function": "label_list", "path": f"{url}/list.txt", "root": url, "num_workers": WORKERS}
    steps = ["shuffle", "decode_image", {"batch": BATCH_SIZE}]
    with reader_main({"TrainReader": {**section, "decorators": steps}}, "train") as reader:
        start, count = time.perf_counter(), 0
        for batch in reader:
            assert batch["image"].shape == (BATCH_SIZE, 32, 100, 3)
            count += BATCH_SIZE
            # The workers finish their batches at about the same time, so stop only after one from each.
            if (spent := time.perf_counter() - start) > seconds and count % (WORKERS * BATCH_SIZE) == 0:
                break
    start = time.perf_counter()
    assert len(TFRecord([f"{url}/{number}.tfrecord" for number in range(SHARDS)])) == 50 * SHARDS
    return {"rate": count / spent, "opening": time.perf_counter() - start}


def run(python, path, url, seconds):
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    if path is not None:
        variables["PYTHONPATH"] = path
    with tempfile.TemporaryDirectory() as cache:
        command = [python, os.path.abspath(__file__), "--measure", url, "--seconds", str(seconds)]
        environment = {**variables, "XDG_CACHE_HOME": cache}
        return json.loads(subprocess.check_output(command, env=environment, cwd=cache, timeout=300))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="the least time for which each run reads images")
    parser.add_argument("--peer-path", help="the folder that holds another checkout, named feedline")
    parser.add_argument("--peer-python", help="an interpreter that has another feedline")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.seconds)))
        return
    sides = {"this": (sys.executable, None)}
    if options.peer_path or options.peer_python:
        peer_path = os.path.abspath(options.peer_path) if options.peer_path else ""
        sides["peer"] = options.peer_python or sys.executable, peer_path
    with tempfile.TemporaryDirectory() as folder, Server(("127.0.0.1", 0), Handler) as server:
        server.contents, url = contents(Path(folder)), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rounds = [{name: run(*sides[name], url, options.seconds) for name in sides} for _ in range(options.rounds)]
        server.shutdown()
    rate, opening = (
        {name: statistics.median(results[name][figure] for results in rounds) for name in sides}
        for figure in ("rate", "opening")
    )
    for name in sides:
        print(f"{name}: {rate[name]:.1f} images/s; {SHARDS} shards open in {opening[name]:.2f} s")
    if "peer" in sides:
        print(f"Images: {rate['this'] / rate['peer']:.1f}x. Opening: {opening['peer'] / opening['this']:.1f}x.")


if __name__ == "__main__":
    main()
