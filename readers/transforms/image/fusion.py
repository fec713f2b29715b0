"""A run of crops, flips and one resize, done by one kernel, with the `normalize` after it and the decoding before it.

The steps only say where the pixels go, and a JPEG is decoded only where it is seen. Rows that the kernel declines go
through the steps themselves, so a failure names its sample and its step as ever.
"""

import os
import time
from typing import Any, NamedTuple

import numpy as np

from ... import kernels
from ...engine import Absent, Array, Chunk, Column, Job
from ...engine.tally import Span
from ...errors import ConfigError, DataError
from ...kernels import render
from ...storage.image_headers import jpeg_header
from ...transform import Transform, draws_for
from . import fusable
from .jpeg import upright_window
from .placements import Numbers, Placements, Unplaceable, needed_part
from .resumed import Resumed


class _Images(NamedTuple):
    #: As `render` takes them.
    rows: Any
    #: Upright, and at the scale at which they are decoded.
    heights: Numbers
    widths: Numbers
    channels: int
    color: str = "rgb"
    #: For JPEG files: each one's EXIF code, and by how much it is shrunk.
    turns: list[int] | None = None
    shrinks: list[int] | None = None


def may_fuse(step: Any, job: Job) -> bool:
    return kernels.enabled and not step.batched and not getattr(job, "plain", False)


class Fusion:
    """Made anew for each chunk, since programs may change a chain between epochs."""

    def __init__(self, last: Any, normalizes: bool) -> None:
        """`last` is `normalize`, or else a geometric step, whose result is then bytes."""
        self.last, self.normalizes, self.field = last, normalizes, last.field
        steps = fusable.geometric_steps(last.source if normalizes else last, self.field)
        if "placeable" not in last.facts.known:
            last.facts.known["placeable"] = fusable.placeable_count(steps)
        self.steps = steps[max(len(steps) - last.facts.known["placeable"], 0) :]
        #: Whether `last` resizes a part in a way that the kernel lacks. Then only that part is decoded for it.
        self.by_itself = not normalizes and not self.steps and bool(steps) and hasattr(last, "part")
        self.steps = [last] if self.by_itself else self.steps
        #: What gives the pixels to the first of the fused steps.
        self.source = (self.steps[0] if self.steps else last).source
        self.decodes = fusable.is_plain_decoder(self.source, self.field)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not self.normalizes and not (self.steps and self.decodes):  # On pixels, OpenCV is as fast.
            return Transform.load_rows(self.last, tickets, job)
        if not self.decodes:
            return self._from_pixels(job.load(self.source, tickets), job)
        files = job.load(self.source.source, tickets)
        rendered = self._try(files, job, self._jpeg_files)
        if rendered is None:
            return self._decoded_first(files, job)
        chunk, done = rendered
        if done.all():
            return chunk
        return self._merged(chunk, done, self._decoded_first(files.take(~done), Resumed(job, None, own_memory=True)))

    def _decoded_first(self, files: Chunk, job: Job) -> Chunk:
        return self._from_pixels(Resumed(job, self.source.source).load(self.source, files), job)

    def _from_pixels(self, chunk: Chunk, job: Job) -> Chunk:
        notes = dict(job.report.notes)
        rendered = self._try(chunk, job, self._arrays) if self.normalizes else None
        if rendered is not None and rendered[1].all():
            if not chunk.columns[self.field][0].flags.writeable:  # It is a cache's memory.
                job.needs_no_small_pieces()
            return rendered[0]
        job.report.notes = notes
        return Transform.load_rows(self.last, chunk, Resumed(job, self.source, plain=True))

    def _merged(self, chunk: Chunk, done: Array, others: Chunk) -> Chunk:
        """Put the other rows into their places. Those that failed are left out."""
        row_at = {position: row for row, position in enumerate(chunk.positions.tolist())}
        columns = dict(chunk.columns)
        for number, position in enumerate(others.positions.tolist()):
            row, image = row_at[position], others.columns[self.field][number]
            if image.shape != columns[self.field][row].shape:
                columns[self.field] = list(columns[self.field])
            for name in (self.field, *self._changed):
                columns[name][row] = others.columns[name][number] if name in others.columns else Absent.FIELD
            done[row] = True
        chunk = chunk.with_columns(columns)
        return chunk if done.all() else chunk.take(done)

    def _jpeg_files(self, files: Column) -> _Images | None:
        decode, rows = self.source, list(files)
        sizes = np.empty((len(rows), 3), np.int32)
        kernels.native.jpeg_sizes(tuple(rows), sizes)
        heights, widths, has_exif = sizes.T.astype(np.int64)
        usable = (heights > 0) & (heights * widths <= decode.max_pixels)
        if not usable.any():
            return None
        turns, shrinks = [1] * len(rows), [1] * len(rows)
        for row in np.flatnonzero(usable & (has_exif > 0)).tolist() if decode.exif else ():
            turns[row] = jpeg_header(rows[row])[2]
        for row in np.flatnonzero(usable).tolist() if decode.min_size or max(turns) > 1 else ():
            height, width = heights.item(row), widths.item(row)
            shrinks[row] = by = decode.shrink_for(height, width, turns[row])
            heights[row], widths[row] = (-(-height // by), -(-width // by))[:: -1 if turns[row] > 4 else 1]
        for row in np.flatnonzero(~usable).tolist():  # They borrow a size, so that the steps can place them.
            rows[row], heights[row], widths[row] = None, heights[usable][0], widths[usable][0]
        return _Images(rows, heights, widths, 1 if decode.color == "gray" else 3, decode.color, turns, shrinks)

    def _arrays(self, images: Column) -> _Images | None:
        if isinstance(images, np.ndarray):
            if images.dtype != np.uint8 or images.ndim not in (3, 4) or not images.size:
                return None
            stack = render.pixels_together(images if images.ndim == 4 else images[..., None])
            return _Images(stack, stack.shape[1], stack.shape[2], stack.shape[3])
        if not all(type(image) is np.ndarray and image.dtype == np.uint8 and 1 < image.ndim < 4 for image in images):
            return None
        rows = tuple(render.pixels_together(image if image.ndim == 3 else image[..., None]) for image in images)
        shapes = np.array([image.shape for image in rows])
        heights, widths, channels = shapes.T
        return _Images(rows, heights, widths, int(channels[0])) if shapes.all() and not np.ptp(channels) else None

    def _try(self, chunk: Chunk, job: Job, images_in: Any) -> tuple[Chunk, Array] | None:
        """The finished chunk, and which of its rows are good."""
        if not len(chunk) or self.field not in chunk.columns:
            return None
        if any(name not in chunk.columns for step in self.steps for name in step.traits.needs):
            return None

        def attempt() -> tuple[Chunk, Array] | None:
            images = images_in(chunk.columns[self.field])
            try:
                return None if images is None else self._render(chunk, images, job)
            except Unplaceable:
                return None

        return job.try_fast_path(self.last, attempt)

    def _render(self, chunk: Chunk, images: _Images, job: Job) -> tuple[Chunk, Array] | None:
        if images.channels not in render.CHANNELS:
            return None
        if self.by_itself:
            return self._resized_parts(chunk, images, job)
        places = Placements(len(chunk), images.heights, images.widths, render.resizes())
        times, draws = [time.perf_counter()], []
        for step in self.steps:
            draws.append(draws_for(step, chunk, job.epoch))
            step.place(places, draws[-1])
            times.append(time.perf_counter())
        levels, channels_first, out = self._output(places, images.channels, job)
        table, started = places.table(), time.perf_counter()
        rows = images.rows if images.turns is None else _sources(images, table, places.common_size())
        seconds = time.perf_counter() - started if images.turns else 0.0
        done, decoding = render.render(rows, images.color, table, levels, channels_first, out, places.smoothing)
        columns = {**self._followed(chunk, images, draws, done, job), **places.columns}
        if job.task.timed:  # The steps get the time of placing, the decoder its own, and the last step the rest.
            times.append(times[-1] + seconds + decoding)
            for step, start, end in zip(self.steps + [self.source] * (decoding > 0), times, times[1:], strict=False):
                if step is not self.last:
                    job.report.spans.append(Span(step.facts.uid, start, end, int(done.sum()), os.getpid()))
        self._changed = list(columns)
        return chunk.updated({self.field: out, **columns}), done

    def _resized_parts(self, chunk: Chunk, images: _Images, job: Job) -> tuple[Chunk, Array]:
        assert images.turns and images.shrinks
        step, draws = self.last, draws_for(self.last, chunk, job.epoch)
        out, done = (
            np.empty((len(chunk), step.height, step.width, images.channels), np.uint8),
            np.zeros(len(chunk), bool),
        )
        for row, (file, turn, shrink) in enumerate(zip(images.rows, images.turns, images.shrinks, strict=True)):
            size = images.heights.item(row), images.widths.item(row)
            part = file and upright_window(
                file, images.color, step.part(*size, draws[row].tolist()), size, turn, shrink
            )
            if part is not None:
                out[row], done[row] = step.resized(part, step.height, step.width), True
        columns = self._followed(chunk, images, [draws], done, job)
        self._changed = list(columns)
        return chunk.updated({self.field: out, **columns}), done

    def _output(self, places: Placements, channels: int, job: Job) -> tuple[Array, bool, Array]:
        """The levels, whether the channels come first, and the memory."""
        (height, width), fill, normalize = places.common_size(), tuple(places.fill), self.last
        if len(fill) not in (1, channels) or any(value not in range(256) for value in fill):
            raise Unplaceable
        if not self.normalizes:  # Not in the batch's memory, since other steps usually follow.
            return (
                render.byte_levels(channels, fill),
                False,
                np.empty((places.count, height, width, channels), np.uint8),
            )
        unmarked = normalize.padding is not None and "valid_width" not in places.columns
        if unmarked or len(normalize.levels) not in (1, channels):
            raise Unplaceable
        shape = (channels, height, width) if normalize.channels_first else (height, width, channels)
        out = job.empty(normalize.facts.uid, (places.count, *shape), np.float32)
        return normalize._kernel_levels(channels, fill), normalize.channels_first, out

    def _followed(self, chunk: Chunk, images: _Images, draws: list[Array], done: Array, job: Job) -> dict[str, Column]:
        """The fields that move with the image. The steps work their moves out on an image without channels."""
        checked = images.shrinks is not None and self.source.has_labels(chunk.columns)
        if not (checked or any(step.moves_other_fields(chunk.columns) for step in self.steps)):
            return {}
        movers = [*self.steps, *[self.source] * checked]
        names = {"polygons", *(name for step in movers for name in step.targets)}.intersection(chunk.columns)
        columns: dict[str, Column] = {name: list(chunk.columns[name]) for name in names}
        sizes = np.broadcast_to(np.transpose([images.heights, images.widths]), (len(chunk), 2)).tolist()
        notes = dict(job.report.notes)
        try:
            for row in np.flatnonzero(done).tolist():
                sample, size = chunk.sample(row), tuple(sizes[row])
                if checked and images.shrinks:
                    self.source.check_labels(sample, sample[self.field], size, images.shrinks[row])
                for step, numbers in zip(self.steps, draws, strict=True):
                    own = numbers[row].tolist() if step.traits.draws else ()
                    warped, matrix = step.warp(np.empty((*size, 0), np.uint8), own)
                    step.follow(sample, size, warped.shape[:2], matrix, own)
                    size = warped.shape[:2]
                for name in names.intersection(sample):
                    columns[name][row] = sample[name]
        except (ConfigError, DataError):  # The steps themselves will say so.
            job.report.notes = notes
            raise Unplaceable from None
        return columns


def _sources(images: _Images, table: Array, result: tuple[int, int]) -> tuple[Any, ...]:
    """The files as the kernel takes them. Of one that EXIF turns, the needed part is decoded and turned here."""
    assert images.turns and images.shrinks
    rows = list(images.rows)
    for row, (turn, shrink) in enumerate(zip(images.turns, images.shrinks, strict=True)):
        if turn > 1:
            size = images.heights.item(row), images.widths.item(row)
            rows[row] = upright_window(rows[row], images.color, needed_part(table[row], result), size, turn, shrink)
        elif shrink > 1:
            rows[row] = rows[row], shrink
    return tuple(rows)
