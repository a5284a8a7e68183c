"""An ordered thread-pool map in constant memory."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

DECODE_THREAD_COUNT = min(4, os.process_cpu_count() or 1)
"""The number of images that are decoded at once. Each may take a gigabyte."""


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result]:
    """Yield `function(item)` for each of `items` in order, with at most `2 * thread_count` items in flight.

    If iterating over `items` raises an exception, the results of the earlier items are yielded before it propagates.
    """
    input_errors: list[Exception] = []

    def iterate_until_error() -> Iterator[Item]:
        """Store an exception of `items`, on which `Executor.map` would discard its buffered results."""
        try:
            for item in items:  # noqa: UP028 - `yield from` would close the caller's generator.
                yield item
        except Exception as error:
            input_errors.append(error)

    executor = ThreadPoolExecutor(thread_count)
    try:
        # `map` submits one item beyond its buffer before it waits for a result.
        yield from executor.map(function, iterate_until_error(), buffersize=2 * thread_count - 1)
    finally:
        executor.shutdown(cancel_futures=True)
    if input_errors:
        raise input_errors[0]
