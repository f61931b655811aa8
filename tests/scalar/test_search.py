import numpy as np
import pytest
from programs import evaluate

from neml2aot.kernel.scalar.graph import Graph
from neml2aot.kernel.scalar.tables import count_among, pick, searcher

RANDOM = np.random.default_rng(0)
KNOTS = {
    "one": [2.0],
    "equal": [2.0] * 40,
    "uniform": np.linspace(-3, 7, 1024),
    "random": np.sort(RANDOM.normal(size=1000)),
    "repeated": np.sort(RANDOM.integers(0, 50, 200)) / 7,
    "far from zero": 1e9 + np.arange(100) / 10,
    "endless": [-np.inf, *range(60), np.inf],
}


@pytest.mark.parametrize("name", KNOTS)
@pytest.mark.parametrize(("op", "side"), [("lt", "left"), ("le", "right")])
def test_search_is_that_of_numpy(name, op, side):
    g, knots = Graph(), np.array(KNOTS[name])
    near = [np.nextafter(knots, limit) for limit in (-np.inf, np.inf)]
    x = np.concatenate([knots, *near, RANDOM.normal(size=999), [np.nan, np.inf, -np.inf]])
    counted = count_among(g, op, g.load(0), list(map(g.const, knots)))
    for found in evaluate(g, [searcher(g, op, knots)(g.load(0)), counted], [x]):
        np.testing.assert_array_equal(found, np.searchsorted(knots, x, side))


@pytest.mark.parametrize("rows", [100, 10_000])
def test_uniform_grid_takes_a_bucket_and_one_knot(rows):
    g = Graph()
    nodes = g.reachable([searcher(g, "le", np.linspace(0, 1, rows))(g.load(0))])
    assert sum(g.nodes[node].op == "entry" for node in nodes) == 2


def test_nothing_lies_outside_a_table():
    g, numbers = Graph(), np.array([4.0, 5, 6])
    ways = [g("entry", g.table(numbers), g.load(0)), pick(g, g.load(0), *map(g.const, numbers))]
    for found in evaluate(g, ways, [[-1, 0, 1, 2, 3, np.nan]]):
        np.testing.assert_array_equal(found, [np.nan, 4, 5, 6, np.nan, np.nan])
