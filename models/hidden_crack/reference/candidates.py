"""The paper's candidate cracks, grown node by node where the ligament force has increased most."""

from collections.abc import Callable

import numpy as np

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.hidden_crack.bar import ProgressCallback, ignore_progress
from lambwatch.models.hidden_crack.forward_model import CondensedBar

_COARSE_MESH_CORRECTION = 0.9
"""A crack of whole nodes opens too far on this mesh. With this factor, areas of random cracks are within 3%.
"""
GROWTH_RULES: tuple[Callable[[Floats], Ints], ...] = (
    lambda rate: np.argsort(-rate, kind="stable")[:1],
    lambda rate: np.argsort(-rate, kind="stable")[:2],
    lambda rate: np.flatnonzero(rate >= 0.90),
    lambda rate: np.flatnonzero(rate >= 0.99),
)
"""Each rule selects the nodes that crack next, from their force increase relative to the largest."""


def grow_candidates(model: CondensedBar, progress: ProgressCallback = ignore_progress) -> Floats:
    """Return the opening of every distinct shape per unit of applied strain, shape (candidates, nodes).

    Each rule starts from every node of the back face and every adjacent pair, and runs until breakthrough.
    """
    (columns, rows), area = model.mesh.shape, model.mesh.area_mm2
    starts = [
        rows * np.arange(first_column, first_column + count)
        for count in (1, 2)
        for first_column in range(columns - count + 1)
    ]
    openings: dict[bytes, Floats] = {}
    for rule_index, rule in enumerate(GROWTH_RULES):
        visited_shapes = set()
        for start in starts:
            cracked = np.isin(np.arange(len(area)), start)
            while (
                _has_ligament(cracked.reshape(columns, rows))
                and (shape_key := cracked.tobytes()) not in visited_shapes
            ):
                visited_shapes.add(shape_key)
                if shape_key not in openings:
                    openings[shape_key] = model.solve_opening_mm(cracked.astype(float))
                rate = np.where(cracked, -np.inf, -(model.stiffness @ openings[shape_key]) / area)
                # Rounding makes mirror images tie, and a tie goes to the lower index.
                cracked[rule(np.round(rate / rate.max(), 6))] = True
        progress((rule_index + 1) / len(GROWTH_RULES))
    return np.asarray(_COARSE_MESH_CORRECTION * np.array(list(openings.values())))


def _has_ligament(cracked: Bools) -> bool:
    """Return whether the observed face is intact and is not the only intact row, which would be a hinge."""
    return not (cracked[:, -1].any() or cracked[:, :-1].all())
