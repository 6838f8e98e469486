import itertools
import time

import pytest

from fewparts import InputError
from fewparts.utils.parallel import parallel_map, resolve_thread_count


@pytest.mark.parametrize("threads", [1, 3])
def test_parallel_map_preserves_input_order(threads):
    def sleep_and_return(item):
        time.sleep(0.002 * (item % 3))
        return item

    assert list(parallel_map(sleep_and_return, range(30), threads)) == list(range(30))


def test_parallel_map_yields_early_for_slow_source():
    read_items = []

    def generate_items():
        for item in itertools.count():
            time.sleep(0.02)
            read_items.append(item)
            yield item

    results = parallel_map(str, generate_items(), threads=16)
    assert next(results) == "0"
    results.close()
    assert len(read_items) < 32  # A queue that filled up first would have read 64.


def test_resolve_thread_count_rejects_zero():
    with pytest.raises(InputError, match="got 0"):
        resolve_thread_count(0)
