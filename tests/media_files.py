"""Sound and video files for the tests, made in memory."""

import io
import shutil
import subprocess

import numpy as np
import pytest

from support import config_of, read

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the program ffmpeg")


class Pipe:
    """An encoder cannot go back in it to fill in the sizes."""

    def __init__(self, file):
        self.write = file.write


def voice(seconds, rate=16000):
    """A rising tone that swells, so that no two parts are alike. It is the same sound at any rate."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 20 * time) * time) * (0.6 + 0.4 * np.sin(5 * time))).astype(np.float32)


def plain(samples, rate=16000, kind="WAV", subtype=None):
    import soundfile

    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def sound_file(samples, kind, codec, rate=16000, pipe=False, options=None, quality=None):
    import av

    channels = np.ascontiguousarray(np.atleast_2d(samples.T))
    layout, file = ("mono", "stereo")[len(channels) - 1], io.BytesIO()
    with av.open(Pipe(file) if pipe else file, "w", kind, options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout, options=quality)
        for start in range(0, len(samples), 4000):
            frame = av.AudioFrame.from_ndarray(channels[:, start : start + 4000].copy(), "fltp", layout)
            frame.sample_rate, frame.pts = rate, start
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def scene(number):
    """Its number in black and white bars, over a red and a blue corner."""
    image = np.zeros((48, 96, 3), np.uint8)
    image[:24] = np.repeat(number >> np.arange(12) & 1, 8)[:, None] * 255
    image[24:, :48, 0] = image[24:, 48:, 2] = 220
    return image


def numbers_in(clip):
    return ((clip[:, 12, 4::8, 1] > 128) @ (1 << np.arange(12))).tolist()


def video_file(count, kind="mp4", codec="libx264", pipe=False, turn=None, times=None, options=None, **settings):
    import av

    file = io.BytesIO()
    settings = {"g": "25", **{name.replace("_", "-"): value for name, value in settings.items()}}
    with av.open(Pipe(file) if pipe else file, "w", kind, options=options) as container:
        stream = container.add_stream(codec, 25, width=96, height=48, options=settings)
        stream.codec_context.thread_count = 1
        if turn:
            stream.set_display_rotation(*turn)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(scene(number), "rgb24").reformat(format="yuv420p", threads=1)
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def copied(data, key, start, kind="mp4"):
    """What `ffmpeg -ss -c copy` writes: the packets from a key frame on, and times that begin at frame `start`."""
    import av

    with av.open(io.BytesIO(data)) as source, av.open(file := io.BytesIO(), "w", kind) as container:
        old = source.streams.video[0]
        stream, tick = container.add_stream_from_template(old), int(1 / (25 * old.time_base))
        packets = [packet for packet in source.demux(old) if packet.size]
        for packet in packets[[packet.pts for packet in packets].index(key * tick) :]:
            packet.pts, packet.dts, packet.stream = packet.pts - start * tick, packet.dts - start * tick, stream
            container.mux(packet)
    return file.getvalue()


def zeroed(data):
    """A stretch of the packets is lost."""
    start = max(0, data.find(b"movi"))
    end = max(data.find(b"moov"), data.find(b"idx1"), 0) or len(data)
    middle, count = (start + 3 * end) // 4, (end - start) // 10
    return data[:middle] + bytes(count) + data[middle + count :]


def through(fields, *steps, mode="eval", seed=0):
    """One sample after the steps."""
    config = config_of("memory", *steps, data={name: [value] for name, value in fields.items()}, num_workers=0)
    return read({"Global": {"seed": seed}, f"{mode.title()}Reader": config["TrainReader"]}, mode)[0]


def by_ffmpeg(data, folder, *arguments):
    (folder / "input").write_bytes(data)
    command = ["ffmpeg", "-v", "error", "-i", folder / "input", *arguments, "-"]
    return subprocess.run(command, capture_output=True, timeout=60, check=True).stdout
