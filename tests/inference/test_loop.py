import threading
from itertools import count, islice
from pathlib import Path

import pytest

from muntin import MuntinError
from muntin.inference.loop import FailureLog, run_inference

WORKER_COUNTS = pytest.mark.parametrize("worker_count", [0, 1, 4])


def reject_odd_number(number):
    if number % 2:
        raise MuntinError(str(number))
    return number


def test_results_keep_input_order_when_later_items_finish_first():
    second_finished = threading.Event()

    def predict(index):
        if index == 0:
            assert second_finished.wait(30)
        second_finished.set()
        return index

    assert list(run_inference(predict, range(2), worker_count=2)) == [0, 1]


@pytest.mark.parametrize("worker_count", [0, 3])
def test_read_ahead_is_at_most_twice_the_worker_count(worker_count):
    numbers = count()
    results = run_inference(lambda number: -number, numbers, worker_count=worker_count)
    assert list(islice(results, 4)) == [0, -1, -2, -3]
    assert next(numbers) <= 4 + 2 * worker_count


@WORKER_COUNTS
def test_results_before_an_input_error_are_yielded(worker_count):
    results = run_inference(abs, (1 // (3 - index) for index in range(5)), worker_count=worker_count)
    assert list(islice(results, 3)) == [0, 0, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)


@WORKER_COUNTS
def test_errors_and_progress_are_reported_in_input_order(worker_count):
    events = []
    results = run_inference(
        reject_odd_number,
        range(3),
        worker_count=worker_count,
        on_error=lambda item, error: events.append((item, str(error))),
        on_progress=lambda: events.append("progress"),
    )
    for result in results:
        events.append(result)
    assert events == ["progress", 0, "progress", (1, "1"), "progress", 2]


@WORKER_COUNTS
def test_error_propagates_without_a_handler(worker_count):
    results = run_inference(reject_odd_number, range(3), worker_count=worker_count)
    assert next(results) == 0
    with pytest.raises(MuntinError, match=r"^1$"):
        next(results)


def test_handler_does_not_hide_other_exceptions():
    with pytest.raises(ZeroDivisionError):
        list(run_inference(lambda number: 1 / number, [0], on_error=print))


@WORKER_COUNTS
def test_stop_yields_a_result_for_every_item_that_was_read(worker_count):
    numbers = count()
    stop = threading.Event()
    results = []
    for result in run_inference(abs, numbers, worker_count=worker_count, stop=stop):
        results.append(result)
        stop.set()
    assert results == list(range(next(numbers)))
    assert list(run_inference(abs, numbers, stop=stop)) == []


def test_failure_log_names_each_path_once(capsys):
    failures = FailureLog()
    failures.add_error(Path("a.png"), MuntinError("a.png: first"))
    failures.add_error(Path("b.mkv"), MuntinError("second"))
    assert failures.count == 2
    assert capsys.readouterr().err == "a.png: first\nb.mkv: second\n"
