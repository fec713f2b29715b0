"""Several requests at a time, since each spends most of its time waiting."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from .stores import Connections, most_requests
from .urls import is_url

T = TypeVar("T")
R = TypeVar("R")


def together(work: Callable[[T], R], items: Sequence[T], paths: Sequence[str], most: int | None = None) -> list[R]:
    """`work` for each item, where the items read `paths`. As in a loop, the first that fails raises."""
    with started(work, items, paths, most) as results:
        return [work(item) for item in items] if results is None else [result.result() for result in results]


@contextlib.contextmanager
def started(
    work: Callable[[T], R], items: Sequence[T], paths: Sequence[str], most: int | None = None
) -> Iterator["list[Future[R]] | None"]:
    """Begins `work` for each item, in order. None: nothing is gained or allowed by that, as on a local disk.

    What has not begun when the block ends never does. The threads end with it, so that no fork meets them.
    """
    urls = [path for path in paths if is_url(path)]
    count = min(len(items), most or len(items), most_requests()) if urls else 1
    if count < 2 or (connections := Connections.to(urls)) is None:
        yield None
        return
    results: list[Future[R]] = [Future() for _ in items]
    waiting = collections.deque(zip(items, results, strict=True))

    def serve() -> None:
        connections.use_in_this_thread()
        with contextlib.suppress(IndexError):
            while True:
                item, result = waiting.popleft()
                try:
                    result.set_result(work(item))
                except BaseException as error:
                    result.set_exception(error)

    # Daemons, unlike a ThreadPoolExecutor's threads, let Ctrl-C end a program that waits for a silent server.
    threads = [threading.Thread(target=serve, name="feedline-request", daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        yield results
    except (KeyboardInterrupt, SystemExit):
        threads = []
        raise
    finally:
        waiting.clear()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
