from math import nan

import numpy as np
import pytest

from hyperset_core.data.times import parse_event_times

DAY = 86_400


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([], []),
        ([None, "soon"], [nan, nan]),
        (["10", "9", None, "-1e1", "inf", "1e999", "10"], [10, 9, nan, -10, nan, nan, 10]),
        (["1970-01-02", "1970-01-02T02:00:00+02:00", "1970-01-01T00:00:00.5"], [DAY, DAY, 0.5]),
        (["13/01/1970", "02/01/1970", "1970-02-30"], [12 * DAY, DAY, nan]),
        (["01/02/1970", "01/01/1970"], [nan, 0]),
        (["1970-01-02", "1970-01-03", "19700104"], [DAY, 2 * DAY, nan]),
        (["1970-01-02", "3", "4"], [nan, 3, 4]),
        (["1970-02", "1970-13", "1970-01-02"], [31 * DAY, nan, DAY]),
    ],
)
def test_times_become_sortable_numbers_or_nan(times, expected):
    np.testing.assert_array_equal(parse_event_times(times), expected)
