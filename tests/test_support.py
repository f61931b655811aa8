"""The comparison that other tests rely on must be able to fail."""

import pytest
import torch
from support import assert_matches

X = torch.ones(2, 6, dtype=torch.float64)


@pytest.mark.parametrize(
    "actual",
    [
        {"y": {"a": X}},
        {"y": {"a": X, "b": X, "c": X}},
        {"y": {"a": X, "b": X[0]}},
        {"y": {"a": X, "b": X * (1 + 1e-8)}},
        {"y": {"a": X, "b": X * torch.nan}},
    ],
    ids=["missing", "extra", "shape", "value", "nan"],
)
def test_a_difference_is_seen(actual):
    with pytest.raises(AssertionError):
        assert_matches(actual, {"y": {"a": X, "b": X}})
