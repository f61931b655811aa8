"""Random scalar programs, and an evaluator that knows only the opcode table."""

import random

import numpy as np

from neml2aot.kernel.scalar.graph import Graph
from neml2aot.kernel.scalar.opcodes import OPCODES

CONSTANTS = (0, 1, -1, 2, -2, 0.5, -0.5, 3, 1 / 3, 1e-3, 7.25)


def evaluate(g, roots, cells, given=()):
    """`cells[i]` is what load i reads: a number, or an array with one for each point."""
    values = dict(given)
    with np.errstate(all="ignore"):
        for node in g.reachable(roots, dict(given)):
            op, args, value = g.nodes[node]
            if op == "load":
                values[node] = np.asarray(cells[int(value)], dtype=float)
            elif op == "table":
                values[node] = g.tables[int(value)]
            elif op == "const":
                values[node] = np.float64(value)
            else:
                values[node] = OPCODES[op].evaluate(*(values[arg] for arg in args))
    points = np.shape(cells[0])
    return np.array([np.broadcast_to(values[node], points) for node in roots], dtype=float)


def random_program(seed, inputs=4, length=40, stops=False):
    """A graph, its loads and some results. All stay finite and of moderate size."""
    g, draw = Graph(), random.Random(seed)
    pool = [g.load(i) for i in range(inputs)]

    def pick():
        return draw.choice(pool[-6:] if draw.random() < 0.6 else pool)

    def operand():
        return g.const(draw.choice(CONSTANTS)) if draw.random() < 0.3 else pick()

    def positive(x):
        return g("add", g("mul", x, x), g.const(0.5))

    def mask():
        a, b = (g(draw.choice(["lt", "le"]), pick(), g.const(draw.random())) for _ in "ab")
        return draw.choice([a, g("not", a), g("not", g("not", a)), g("and", a, b), g("or", a, b)])

    def guarded(x):
        """The branch that is not taken holds NaN."""
        inside = g("mul", pick(), g(draw.choice(["log", "sqrt"]), x))
        return g("select", g("lt", g.const(0.1), x), inside, operand())

    makers = [
        *[lambda: g(draw.choice(["add", "sub", "mul"]), operand(), operand())] * 8,
        lambda: g("div", operand(), positive(pick())),
        lambda: g("div", pick(), g.const(draw.choice(CONSTANTS[1:-2]))),
        lambda: g("neg", pick()),
        lambda: g(draw.choice(["abs", "sin", "cos", "tanh", "atan", "erf"]), pick()),
        lambda: g(draw.choice(["sqrt", "log", "log1p"]), positive(pick())),
        lambda: g(draw.choice(["exp", "expm1", "sinh", "cosh", "tan"]), g("sin", pick())),
        lambda: g("pow", positive(g("sin", pick())), g.const(draw.choice([-3, -1.5, 0.5, 2.5, 5]))),
        lambda: g("pow", positive(g("cos", pick())), g("sin", pick())),
        lambda: g("pow", g("sin", pick()), g.const(draw.choice([2, 3, 4]))),
        lambda: g(draw.choice(["maximum", "minimum"]), pick(), g.const(draw.random())),
        lambda: g("select", mask(), operand(), operand()),
        lambda: guarded(pick()),
        lambda: g("stop" if stops else "neg", pick()),
    ]
    while len(pool) < inputs + length:
        if (node := draw.choice(makers)()) not in g.constants:
            pool.append(node)
    return g, pool[:inputs], pool[-3:] + draw.sample(pool, 3)


def random_points(seed, inputs=4, points=32):
    return np.random.default_rng(seed).uniform(-1.5, 1.5, (inputs, points))


def assert_same(actual, expected, rtol=1e-9):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)
