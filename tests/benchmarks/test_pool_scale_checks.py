"""The checks in benchmarks/pool_scale.py can fail."""

import numpy as np
import pytest

from benchmarks.pool_scale import outgrown, share_found

# Line 0 is the query, and each later line is further from it. The odd lines are the group.
ANGLES = np.radians(np.arange(40))
VECTORS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
EXACT = list(range(1, 20, 2))


@pytest.mark.parametrize(
    ("shots", "share"),
    [(EXACT, 1), ([*EXACT[:9], 21], 0.9), (range(1, 11), 0.5), ([1] * 10, 0.1), (EXACT[:3], 0.3)],
    ids=["exact", "one too far", "the group is ignored", "repeated", "too few"],
)
def test_only_the_groups_nearest_count_as_found(shots, share):
    is_member = np.arange(40) % 2 == 1
    assert share_found([list(shots)], VECTORS, is_member, VECTORS[[19], 0]) == share


def test_a_cost_that_outgrows_the_pool_is_named():
    costs = {1000: {"Building": 1, "Memory": 2}, 10_000: {"Building": 10, "Memory": 40}}
    assert outgrown(costs) == ["Memory grows 20.0 times from 1,000 to 10,000 rows."]
