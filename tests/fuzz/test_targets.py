"""The fuzz targets on seeded damage to their examples, quick enough for every run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import EXAMPLES

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 2), st.binary(max_size=2)), max_size=3)


@pytest.mark.parametrize("target", EXAMPLES, ids=lambda target: target.__name__)
@given(choice=st.integers(0, 11), edits=EDITS)
def test_a_damaged_example_is_refused_or_read_sanely(target, choice, edits):
    data = bytearray(EXAMPLES[target][choice % len(EXAMPLES[target])])
    for where, length, replacement in edits:
        start = int(where * len(data))
        data[start : start + length] = replacement
    target(bytes(data))
