"""The inference loop of every command that runs a model on several inputs."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from muntin.utils.console import log_message
from muntin.utils.errors import MuntinError
from muntin.utils.parallel import map_in_threads


class FailureLog:
    """Logs and counts the inputs that cannot be read, so that a command can continue and fail at its end."""

    def __init__(self) -> None:
        self.count = 0

    def add_message(self, message: str) -> None:
        """Log `message`, which already names its input, and count one failure."""
        log_message(message)
        self.count += 1

    def add_error(self, path: Path, error: MuntinError) -> None:
        """Log `error` as "path: cause", whether or not its message starts with `path`, and count one failure."""
        prefix = f"{path}: "
        self.add_message(prefix + str(error).removeprefix(prefix))


@dataclass(frozen=True)
class _FailedItem[Item]:
    """An error that a worker thread returns, so that it is handled in input order."""

    item: Item
    error: MuntinError


def run_inference[Item, Result](
    predict: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    worker_count: int = 1,
    on_error: Callable[[Item, MuntinError], object] | None = None,
    on_progress: Callable[[], object] | None = None,
    stop: Event | None = None,
) -> Generator[Result]:
    """Yield `predict(item)` for each of `items`, in input order and in constant memory.

    Args:
        predict: Decodes one item, runs the model and post-processes the result. It must be thread-safe.
        items: Read in the caller's thread, about `2 * worker_count` ahead of the results. If reading raises an
            exception, the results of the earlier items are yielded first.
        worker_count: The number of threads that call `predict`. With 0 the caller's thread does, and an item is read
            only when its result is requested, as live video and reused buffers require.
        on_error: Called in the caller's thread for each item on which `predict` raises `MuntinError`. That item is
            skipped. By default the error propagates.
        on_progress: Called once for each item, including those that fail.
        stop: Once this is set, no further item is read. The results of the items already read are still yielded.
    """

    def try_predict(item: Item) -> Result | _FailedItem[Item]:
        try:
            return predict(item)
        except MuntinError as error:
            if on_error is None:
                raise
            return _FailedItem(item, error)

    if stop is not None:
        items = _iterate_until_stopped(items, stop)
    outcomes = map_in_threads(try_predict, items, worker_count) if worker_count else map(try_predict, items)
    for outcome in outcomes:
        if on_progress is not None:
            on_progress()
        if not isinstance(outcome, _FailedItem):
            yield outcome
        elif on_error is not None:
            on_error(outcome.item, outcome.error)


def _iterate_until_stopped[Item](items: Iterable[Item], stop: Event) -> Iterator[Item]:
    """Yield `items` until `stop` is set. Ending the input, not the output, flushes every downstream buffer."""
    if stop.is_set():
        return
    for item in items:
        yield item
        if stop.is_set():
            return
