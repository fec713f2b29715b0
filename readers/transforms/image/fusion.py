"""`normalize` and the steps just before it, done by one kernel that writes straight into the batch.

The steps only say where the pixels go, and a JPEG is decoded only where it is seen. Rows that the kernel declines go
through the steps themselves, so a failure names its sample and its step as ever.
"""

import os
import time
from typing import Any, NamedTuple

import numpy as np

from ... import kernels
from ...engine import Array, Chunk, Column, Job, Step
from ...engine.tally import Span
from ...kernels import render
from ...storage.image_headers import jpeg_header
from ...transform import Transform, draws_for
from . import fusable
from .placements import Numbers, Placements, Unplaceable


class _Images(NamedTuple):
    #: As `render` takes them.
    rows: Any
    heights: Numbers
    widths: Numbers
    channels: int
    color: str = "rgb"


class _Resumed(Job):
    """A job in which one reader's rows are loaded already. They are passed down the chain in place of tickets."""

    def __init__(self, job: Job, loaded: Step | None, own_memory: bool = False) -> None:
        vars(self).update(vars(job), _loaded=loaded, _own_memory=own_memory or vars(job).get("_own_memory"))

    def load(self, reader: Step, tickets: Chunk) -> Chunk:
        return tickets if reader is vars(self)["_loaded"] else super().load(reader, tickets)

    def empty(self, owner: object, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype) if vars(self)["_own_memory"] else super().empty(owner, shape, dtype)


class Fusion:
    """Made anew for each chunk, since programs may change a chain between epochs."""

    def __init__(self, normalize: Any) -> None:
        self.normalize, self.field = normalize, normalize.field
        steps = fusable.geometric_steps(normalize.source, self.field)
        if "_placeable" not in vars(normalize):
            normalize._placeable = fusable.placeable_count(steps)
        self.steps = steps[max(len(steps) - normalize._placeable, 0) :]
        #: What gives the pixels to the first of the fused steps.
        self.source = (self.steps[0] if self.steps else normalize).source

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not fusable.is_plain_decoder(self.source, self.field):
            return self._from_pixels(job.load(self.source, tickets), job)
        files = job.load(self.source.source, tickets)
        rendered = self._try(files, job, self._jpeg_files)
        if rendered is None:
            return self._decoded_first(files, job)
        chunk, done = rendered
        if done.all():
            return chunk
        return self._merged(chunk, done, self._decoded_first(files.take(~done), _Resumed(job, None, own_memory=True)))

    def _decoded_first(self, files: Chunk, job: Job) -> Chunk:
        return self._from_pixels(_Resumed(job, self.source.source).load(self.source, files), job)

    def _from_pixels(self, chunk: Chunk, job: Job) -> Chunk:
        rendered = self._try(chunk, job, self._arrays)
        if rendered is not None and rendered[1].all():
            if not chunk.columns[self.field][0].flags.writeable:  # It is a cache's memory.
                job.needs_no_small_pieces()
            return rendered[0]
        return Transform.load_rows(self.normalize, chunk, _Resumed(job, self.source))

    def _merged(self, chunk: Chunk, done: Array, others: Chunk) -> Chunk:
        """Put the other rows into their places. Those that failed are left out."""
        row_at = {position: row for row, position in enumerate(chunk.positions.tolist())}
        columns = dict(chunk.columns)
        for number, position in enumerate(others.positions.tolist()):
            row, image = row_at[position], others.columns[self.field][number]
            if image.shape != columns[self.field][row].shape:
                columns[self.field] = list(columns[self.field])
            for name in (self.field, *self._added):
                columns[name][row] = others.columns[name][number]
            done[row] = True
        chunk = chunk.with_columns(columns)
        return chunk if done.all() else chunk.take(done)

    def _jpeg_files(self, files: Column) -> _Images | None:
        decode, rows = self.source, list(files)
        sizes = np.empty((len(rows), 3), np.int32)
        kernels.native.jpeg_sizes(tuple(rows), sizes)
        heights, widths, has_exif = sizes.T.astype(np.int64)
        usable = (heights > 0) & (heights * widths <= decode.max_pixels)
        for row in np.flatnonzero(has_exif).tolist() if decode.exif else ():
            usable[row] &= jpeg_header(rows[row])[2] == 1
        if not usable.all():
            if not usable.any():
                return None
            for row in np.flatnonzero(~usable).tolist():  # They borrow a size, so that the steps can place them.
                rows[row], heights[row], widths[row] = None, heights[usable][0], widths[usable][0]
        return _Images(tuple(rows), heights, widths, 1 if decode.color == "gray" else 3, decode.color)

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
        if any(step.moves_other_fields(chunk.columns) for step in self.steps):
            return None

        def attempt() -> tuple[Chunk, Array] | None:
            images = images_in(chunk.columns[self.field])
            try:
                return None if images is None else self._render(chunk, images, job)
            except Unplaceable:
                return None

        return job.try_fast_path(self.normalize, attempt)

    def _render(self, chunk: Chunk, images: _Images, job: Job) -> tuple[Chunk, Array] | None:
        normalize, channels = self.normalize, images.channels
        if channels not in render.CHANNELS or len(normalize.levels) not in (1, channels):
            return None
        # A step that resizes one channel of another field looks for the values of a mask in it.
        places = Placements(
            len(chunk), images.heights, images.widths, render.resizes() and (channels > 1 or self.field == "image")
        )
        times = [time.perf_counter()]
        for step in self.steps:
            step.place(places, draws_for(step, chunk, job.epoch))
            times.append(time.perf_counter())
        if normalize.padding is not None and "valid_width" not in places.columns:
            return None
        height, width = places.common_size()
        levels = normalize._kernel_levels(channels, tuple(places.fill))
        shape = (channels, height, width) if normalize.channels_first else (height, width, channels)
        out = job.empty(normalize.facts.uid, (len(chunk), *shape), np.float32)
        done, seconds = render.render(
            images.rows, images.color, places.table(), levels, normalize.channels_first, out, places.smoothing
        )
        if job.task.timed:  # The steps get the time of placing, the decoder its own, and normalize the rest.
            times.append(times[-1] + seconds)
            for step, start, end in zip(self.steps + [self.source] * (seconds > 0), times, times[1:], strict=False):
                job.report.spans.append(Span(step.facts.uid, start, end, int(done.sum()), os.getpid()))
        self._added = list(places.columns)
        return chunk.updated({self.field: out, **places.columns}), done
