"""The laws that know of hexagonal crystals or of slip families."""

import torch
from laws.harness import Case, block

FAMILIES = {"type": "HexagonalCrystal", "c_over_a": 1.6, "slip_families": "basal pyramidal_a"}
CRYSTAL = block("Data", "hexagonal", FAMILIES)
NORMAL = torch.tensor([[162, 92, 69], [92, 162, 69], [69, 69, 181]])


def by_system(basal, pyramidal):
    return torch.tensor([basal] * 3 + [pyramidal] * 6, dtype=torch.float64)


CASES = [
    Case(
        "HexagonalElasticityTensor",
        "C11=162 C12=92 C13=69 C33=181 C44=47",
        expected=lambda: torch.block_diag(NORMAL, torch.tensor([94, 94, 70]).diag()),
    ),
    Case(
        "SlipFamilyStrengthMap",
        "crystal_geometry=hexagonal constant_strength='10 40' hardening_weight='1 2'",
        sub_batch={"slip_hardening": (2,)},
        extra=CRYSTAL,
        expected=lambda h: by_system(10, 40) + by_system(1, 2) * h[..., None],
    ),
    Case(
        "SlipFamilyParameter",
        "crystal_geometry=hexagonal values='3 5'",
        extra=CRYSTAL,
        expected=lambda: by_system(3, 5),
    ),
]
