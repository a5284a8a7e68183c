"""The ordered thread-pool map."""

from itertools import count

import pytest

from muntin.utils.parallel import map_in_threads


def test_map_reads_two_items_ahead_for_each_thread():
    items = count()
    results = map_in_threads(str, items, 3)
    assert next(results) == "0"
    results.close()
    assert next(items) == 6


def test_map_yields_earlier_results_before_input_error():
    def generate_items():
        yield from range(20)
        raise OSError

    results = []
    with pytest.raises(OSError):
        results.extend(map_in_threads(str, generate_items(), 4))
    assert results == [str(number) for number in range(20)]
