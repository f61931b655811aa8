from collections.abc import Mapping
from typing import Any, overload

from torch import Tensor

_Failure = tuple[str, list[int], tuple[int, ...]]

def cpu_rank(target: str) -> int: ...

class Runtime:
    @overload
    def __init__(self, other: Runtime, sites: int) -> None: ...
    @overload
    def __init__(
        self, path: bytes, device: str | None, dtype: str | None, engine: str | None, executor: Any
    ) -> None: ...
    def bind(self, prototype: Tensor) -> None: ...
    def plain(self, mode: int, inputs: Any, parameters: Any, threads: int) -> Any: ...
    def property(self, key: str) -> str: ...
    def set_solver_option(self, name: str, value: float) -> None: ...
    def evaluate(
        self,
        mode: int,
        inputs: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
        overrides: Mapping[str, Tensor],
        seeds: Mapping[str, Tensor],
        threads: int,
        input_gradients: bool,
    ) -> tuple[list[Tensor], list[Tensor | None], _Failure | None]: ...
