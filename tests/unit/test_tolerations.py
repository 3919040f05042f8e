"""Numeric toleration operators."""

import pytest

from extender.model.api_types import Taint, Toleration
from extender.model.scheduling_terms import Constraints


@pytest.mark.parametrize(
    ("operator", "toleration_value", "taint_value", "expected"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "900", False),
        ("Gt", "900", "1000", True),
        ("Lt", "900", "-5", True),
        ("Lt", "900", "900", False),
        ("Lt", "900", "", False),
        ("Gt", "900", "0950", False),
        ("Gt", "high", "high", False),
    ],
)
def test_gt_and_lt_compare_the_taint_value_with_the_toleration_value(
    operator, toleration_value, taint_value, expected
):
    constraints = Constraints((Toleration("sla", operator, toleration_value),))
    assert constraints.tolerates(Taint("sla", "NoSchedule", taint_value)) == expected
