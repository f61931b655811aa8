"""Stage 1: build the model to compile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from neml2aot.drivers.transient import TransientDriver
from neml2aot.errors import InputError
from neml2aot.factory import Factory
from neml2aot.models import Model
from neml2aot.models.model import Values

# The options through which one block uses a model as a part.
_PARTS = ("models", "model", "predictor", "rate_law")


@dataclass(frozen=True)
class LoadedModel:
    """The inputs' sub-batch axes come from `examples` of them, or from the `driver`, if given."""

    name: str
    model: Model
    driver: TransientDriver | None = None
    examples: Values | None = None


def select_model(factory: Factory, model_name: str | None, driver_name: str | None) -> LoadedModel:
    driver = None
    if driver_name is not None:
        driver = _stepping_driver(factory, driver_name)
        model_name = driver.model.block.name
    name = model_name or only_model(factory)
    block = factory.block("Models", name)
    if block.words("type") == ["AOTIModel"]:
        raise block.error("is already compiled. Compile the file that it came from.")
    return LoadedModel(name, factory.get_model(name), driver)


def _stepping_driver(factory: Factory, name: str) -> Any:
    driver = factory.get_driver(name)
    driver = getattr(driver, "driver", driver)
    if not isinstance(driver, TransientDriver):
        raise driver.error("does not step a model through time. Use --model.")
    return driver


def only_model(factory: Factory, verb: str = "compile", means: str = "--model") -> str:
    """The one model that the drivers run or, failing that, that is no part of another."""
    document = factory.document
    models = document.section("Models")
    driven = document.drivers_by_model()
    users = [*models.values(), *document.section("EquationSystems").values()]
    parts = {name for block in users for option in _PARTS for name in block.words(option)}
    found = sorted(driven) or [name for name in models if name not in parts]
    if len(found) > 1 and not driven:
        providers = {part for name in found for part in factory.get_model(name).modules()}
        wired = {p.block.name for part in providers for p in getattr(part, "providers", ())}
        found = [name for name in found if name not in wired]
    if not models:
        raise InputError(f"{document.path}: there is no block in [Models] to {verb}")
    if len(found) != 1:
        choices = ", ".join(found or models)
        raise InputError(f"{document.path}: say which model to {verb} with {means}: {choices}")
    return found[0]
