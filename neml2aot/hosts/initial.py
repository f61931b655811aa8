"""The state of a new point, from a driver's `ic_*` options."""

from __future__ import annotations

from dataclasses import dataclass

from neml2aot.drivers.transient import TransientDriver
from neml2aot.export.load import LoadedModel
from neml2aot.hosts.layout import Layout, Stretch, size


@dataclass(frozen=True)
class Initial:
    """`values` are the whole state, in the model's form. `source` is the driver's path."""

    values: list[float]
    source: str = ""


def initial_state(layout: Layout, loaded: LoadedModel) -> Initial:
    driver = _driver(loaded) if layout.state else None
    if driver is None:
        return Initial([0.0] * layout.size)
    return Initial([x for entry in layout.state for x in _value(entry, driver)], driver.block.path)


def _driver(loaded: LoadedModel) -> TransientDriver | None:
    """The driver that was asked for, or else the file's first that sets this model's state."""
    factory = loaded.model.factory
    setting = (
        factory.get_driver(name)
        for name, block in factory.document.drivers_by_model().get(loaded.name, {}).items()
        if any(option.startswith("ic_") for option in block.fields)
    )
    return loaded.driver or next(setting, None)


def _value(entry: Stretch, driver: TransientDriver) -> list[float]:
    given, port = driver.initial.get(entry.variable), entry.port
    if given is None:
        return [0.0] * size(port)
    first = given.data.reshape(-1, *given.point_shape)[0]
    try:
        return first.expand((*port.sub_batch_shape, *port.base_shape)).flatten().tolist()
    except RuntimeError:
        raise driver.error(
            f"gives {entry.variable!r} the sub-batch shape {tuple(given.sub_batch_shape)}, but it "
            f"is compiled with {port.sub_batch_shape}. Compile with --driver {driver.block.name}."
        ) from None
