"""Comparisons with figures as they are written."""

from decimal import Decimal

import pytest


def exactly(expected):
    return pytest.approx(expected, abs=1e-12)


def rounds_to(figures):
    """Within half a unit of each figure's last digit."""
    each = [
        pytest.approx(float(figure), abs=10.0 ** Decimal(figure).as_tuple().exponent / 2)
        for figure in figures.split()
    ]
    return each if len(each) > 1 else each[0]
