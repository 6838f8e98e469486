import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fewparts.training.samples import ReplayBuffer, SampleBatch

CAPACITY = 10


def make_numbered_samples(start, count):
    return SampleBatch._make(np.arange(start, start + count) for _ in SampleBatch._fields)


@given(st.lists(st.integers(0, CAPACITY), min_size=1))
def test_replay_buffer_keeps_newest_samples_independently_of_its_copy(batch_sizes):
    buffer = ReplayBuffer(CAPACITY)
    added_count = 0
    for batch_size in batch_sizes:
        buffer.add_samples(make_numbered_samples(added_count, batch_size))
        added_count += batch_size
    clone = buffer.copy()
    clone.add_samples(make_numbered_samples(added_count, 3))
    assert sorted(buffer.samples.features) == list(range(added_count))[-CAPACITY:]
    assert sorted(clone.samples.features) == list(range(added_count + 3))[-CAPACITY:]
