"""-O3 builds rival kernels, times them, and publishes the winner."""

import json

from compiling import kernel
from support import HIT, assert_matches, step_inputs

import neml2aot
from neml2aot.compiler import autotune, kernels

SOURCE = HIT / "viscoplasticity.i"


def test_the_fastest_rival_is_published_and_all_follow_the_flow(tmp_path, monkeypatch):
    measure, optimise, rivals, flows = autotune._seconds, kernels.run_passes, [], set()

    def last_wins(models, samples):
        seconds = measure(models, samples)
        assert len(seconds) > 1 and min(seconds) > 0
        rivals.extend(model.metadata["builds"][0]["files"] for model in models)
        return [*seconds[:-1], min(seconds) / 2]

    def noting_the_passes(unoptimised, passes, records):
        flows.add(tuple(spec.name for spec in passes))
        return optimise(unoptimised, passes, records)

    monkeypatch.setattr(autotune, "_seconds", last_wins)
    monkeypatch.setattr(kernels, "run_passes", noting_the_passes)
    passes = ("drop_stops", "drop_dead_stores")
    (tmp_path / "flow.json").write_text(json.dumps([{"name": name} for name in passes]))
    flags = ["-d", "stress:strain", "-O3", "--flow", tmp_path / "flow.json"]
    assert kernel(tmp_path, *flags, source=SOURCE) == 0
    assert flows == {passes}
    tuned = neml2aot.aoti.Model(tmp_path / "model")
    assert tuned.metadata["builds"][0]["files"] == rivals[-1] != rivals[0]
    eager, inputs = step_inputs(SOURCE, 10)
    by_strain = (model.jacobian(inputs)[1]["stress"]["strain"] for model in (tuned, eager))
    assert_matches(*by_strain, 1e-7)
    assert_matches(tuned.forward(inputs), eager.jacobian(inputs)[0], 1e-7)
