"""The adjoint of a kernel's statements: one transposed solve for each system, however many inputs
and parameters there are."""

from __future__ import annotations

from collections.abc import Sequence

from neml2aot.kernel.forward import jacobian_of
from neml2aot.kernel.ir import Buffer, Mode, Slopes, Solve
from neml2aot.kernel.lower import Primal
from neml2aot.kernel.scalar.differentiate import pull_back
from neml2aot.kernel.workspace import compute


def _results(solve: Solve | Slopes) -> Sequence[int]:
    return solve.cells if isinstance(solve, Slopes) else solve.equations.result


def adjoint(primal: Primal) -> Mode:
    """No solve may have substeps, whose iterates are gone by then."""
    space, g, program, body = primal.space, primal.g, primal.program, list(primal.full_body)
    pairs = program.input_pairs + program.parameter_pairs
    solves = [statement for statement in body if isinstance(statement, Solve | Slopes)]

    seeds, pending = [], list[tuple[int, int]]()
    for i, port in enumerate(program.outputs):
        if any(pair.output is port for pair in pairs):
            seeds.append(Buffer(i, primal.cells(port.slot)))
            pending += zip(primal.nodes(port.slot), space.loads(seeds[-1].cells), strict=True)
    wanted = [port.slot for port in program.sources(pairs)]
    sources = {*primal.nodes(*wanted), *space.loads(x for s in solves for x in _results(s))}
    totals = pull_back(g, pending, sources)
    for solve in reversed(solves):
        root = space.loads(_results(solve))
        sources -= set(root)
        cotangents = [totals[node] for node in root]
        if isinstance(solve, Slopes):
            weighted = zip(solve.nodes, cotangents, strict=True)
        else:
            solved = jacobian_of(primal, solve, "vjp").solve([cotangents], transposed=True)
            body += solved.each
            weighted = zip(solve.equations.residuals, *solved.columns, strict=True)
        for node, term in pull_back(g, weighted, sources).items():
            totals[node] = g("add", totals[node], term)

    stores, results = [], []
    for i, port in enumerate((*program.inputs, *program.parameters)):
        if port.slot in wanted:
            results.append(Buffer(i, primal.cells(port.slot)))
            stores.append((results[-1].cells, [totals[node] for node in primal.nodes(port.slot)]))
    body.append(compute("vjp_outputs", *stores))
    return Mode("vjp", tuple(body), tuple(seeds), tuple(results), takes_seeds=True)
