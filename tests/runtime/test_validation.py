import math
from fractions import Fraction

import pytest

from incluster import InputError
from incluster.runtime.validation import validate_non_negative


@pytest.mark.parametrize("value", [10**400, Fraction(10**400, 3)], ids=["int", "fraction"])
def test_value_beyond_float64_rounds_to_infinity(value):
    assert validate_non_negative("eps", value) == math.inf
    with pytest.raises(InputError, match="eps must be a number of at least 0"):
        validate_non_negative("eps", -value)
