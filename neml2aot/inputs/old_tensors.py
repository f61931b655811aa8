"""Says how to write a tensor that an input file gives in the form of NEML2 2.x."""

from __future__ import annotations

import re

from neml2aot.inputs.document import Block, parse_number
from neml2aot.types import KINDS

_KINDS = "|".join(
    [*KINDS, "Tensor", "Rot", "Quaternion", "R3", "R4", "SFR3", "WSR4", "SWR4", "WWR4"]
)
_MAKERS = "Fill3D|Fill|Full|Zeros|Ones|Empty|Identity|Linspace|Logspace|Gaussian|Random|User"
_OLD_TYPE = re.compile(
    rf"(?P<maker>{_MAKERS})?(?P<kind>{_KINDS})|(?:Orientation|SymmetryFromOrbifold|\w+FromTorchScript)"
)


def tensor_hint(name: str, block: Block) -> str | None:
    """None if the name is no type of that version."""
    match = _OLD_TYPE.fullmatch(name)
    if not match:
        return None
    code = _code(match["maker"], match["kind"], block)
    expr = f"`expr = '{code}'`" if code else "an `expr`, such as 'Scalar([1.0, 2.0])'"
    return f"That is the form of NEML2 2.x. Write `type = Python` and {expr}."


def _code(maker: str | None, kind: str, block: Block) -> str | None:
    """The same tensor, in the simple cases where there is no doubt about it."""
    if block.fields.keys() != {"type", "values"}:
        return None
    words = block.fields["values"].words()
    if any(parse_number(word) is None for word in words):
        return None
    if (maker, kind, len(words)) == (None, "Scalar", 1):
        return f"Scalar({words[0]})"
    if maker == "Fill" and (kind, len(words)) in (("SR2", 1), ("SR2", 3), ("SR2", 6), ("R2", 9)):
        return f"{kind}.fill({', '.join(words)})"
    return None
