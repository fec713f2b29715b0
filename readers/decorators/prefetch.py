"""Reading ahead on a thread."""

import threading
from collections import deque
from collections.abc import Generator, Iterator

from .. import rules
from ..base import Collector, ReaderBase
from ..engine import Chunk, Run, Traits
from ..engine.run import in_this_process
from ..errors import require_count


class Prefetch(Collector):
    """Runs the steps before it on a thread, ahead of the training loop. The batches and the state stay the same.

    Args:
        size: How many batches it keeps ready.

    Example:
        - prefetch: 2
    """

    traits = Traits(neutral=True, reads_ahead=True)

    def __init__(self, source: ReaderBase, size: int = 2) -> None:
        require_count("size", size)
        self.capacity = int(size)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        # The workers of a later step read ahead already, and cannot be directed by two threads.
        if run.probing or run.executor is not in_this_process:
            return run.results(self.source, start, rows)
        rules.require_own_generators(self.source)
        return self._ahead(run, start, rows)

    def _ahead(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        pieces = (
            chunk.take(slice(first, first + rows))
            for chunk in run.results(self.source, start, rows)
            for first in range(0, len(chunk), rows)
        )
        queue = _Queue(pieces, self.capacity)
        try:
            while True:
                if run.observer is not None:
                    run.observer.queued(self, len(queue.ready), self.capacity)
                if (chunk := queue.get()) is None:
                    return
                yield chunk
        finally:
            queue.close()


class _Queue:
    """Its thread ends when the queue is full and starts anew when there is room, so none is ever left waiting."""

    def __init__(self, chunks: Generator[Chunk, None, None], capacity: int) -> None:
        self.ready: deque[Chunk] = deque()
        self._chunks, self._capacity = chunks, capacity
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._filling = self._finished = False
        self._error: BaseException | None = None

    def get(self) -> Chunk | None:
        with self._changed:
            self._refill()
            self._changed.wait_for(lambda: self.ready or self._finished)
            if self.ready:
                chunk = self.ready.popleft()
                self._refill()
                return chunk
        if self._error is not None:
            raise self._error
        return None

    def _refill(self) -> None:
        if not self._filling and not self._finished and len(self.ready) < self._capacity:
            self._filling = True
            self._thread = threading.Thread(target=self._fill, name="feedline-prefetch", daemon=False)
            self._thread.start()

    def _fill(self) -> None:
        while True:
            try:
                chunk = next(self._chunks, None)
            except BaseException as error:
                chunk, self._error = None, error
            with self._changed:
                if chunk is None:
                    self._finished = True
                else:
                    self.ready.append(chunk)
                self._changed.notify()
                if self._finished or len(self.ready) >= self._capacity:
                    self._filling = False
                    return

    def close(self) -> None:
        with self._changed:
            self._finished = True
        # The garbage collector may call this on any thread, the filling one included.
        if self._thread is not threading.current_thread():
            if self._thread is not None and self._thread.is_alive():
                self._thread.join()
            self._chunks.close()
