"""Runs the hidden-crack paper's method, or one of its two baselines, by name."""

from functools import cached_property

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.reference.candidates import grow_candidates
from lambwatch.models.hidden_crack.reference.csp_eap import estimate_csp_eap
from lambwatch.models.hidden_crack.reference.je_map import estimate_je_map
from lambwatch.models.hidden_crack.reference.lasso import estimate_lasso
from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack, NodalProblem, create_coarse_mesh
from lambwatch.models.hidden_crack.strain_field import StrainField

METHOD_TITLES = {"l1": "L1", "je-map": "JE-MAP-like", "paper": "CSP-EAP"}


class NodalMethods:
    """The reference methods for one bar. Their coarse model builds quickly, so it is not cached on disk."""

    def __init__(self, bar: Bar) -> None:
        self.model = condense_bar(create_coarse_mesh(bar))

    @cached_property
    def candidates(self) -> Floats:
        """The candidate cracks of CSP-EAP."""
        return grow_candidates(self.model)

    def estimate_crack(
        self, method: str, field: StrainField, applied_microstrain: float, plane_mm: float = 0
    ) -> NodalCrack:
        """Estimate the crack in the plane z = `plane_mm`. `method` is a key of `METHOD_TITLES`."""
        problem = NodalProblem.from_field(self.model, field, applied_microstrain, plane_mm)
        if method == "paper":
            return estimate_csp_eap(problem, self.candidates)
        return {"l1": estimate_lasso, "je-map": estimate_je_map}[method](problem)
