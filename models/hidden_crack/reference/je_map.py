"""An approximation of the paper's second baseline, JE-MAP, whose formulas were not available.

Like JE-MAP, it alternates a maximum a posteriori (MAP) estimate of the opening with a graph cut into crack
and ligament, and expects no force on the crack and no opening on the ligament. It omits JE-MAP's sharpening
step before the cut.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack, NodalProblem

_EXPECTED_OPENING_RATIO = 0.02 / 24e-3
"""The expected opening over the thickness and the applied strain; 0.02 mm in the paper's test."""
_NOISE_RATIO = 0.026
"""The noise standard deviation over the applied strain."""
_BOUNDARY_COST = 0.3
_MAX_ITERATIONS = 20


def estimate_je_map(problem: NodalProblem) -> NodalCrack:
    """Alternate the MAP estimate and the graph cut until a segmentation repeats."""
    mesh = problem.model.mesh
    unit_mm = _EXPECTED_OPENING_RATIO * mesh.bar.thickness_mm * problem.applied_strain
    # With u in units of the expected opening, the force relative to the undamaged bar is g = 1 - force_relief
    # u.
    force_relief = problem.model.stiffness / mesh.area_mm2[:, None] * unit_mm / problem.applied_strain
    sigma = 1e6 * _NOISE_RATIO * problem.applied_strain
    whitened_response = problem.response * unit_mm / sigma
    gram = whitened_response.T @ whitened_response
    projection = problem.microstrain @ whitened_response / sigma

    def solve_map_opening(u_mean: Floats, u_sd: Floats, g_mean: Floats, g_sd: Floats) -> Floats:
        forces = force_relief / g_sd[:, None]
        right_hand_side = projection + u_mean / u_sd**2 + ((1 - g_mean) / g_sd) @ forces
        return np.asarray(np.linalg.solve(gram + np.diag(u_sd**-2.0) + forces.T @ forces, right_hand_side))

    ones = np.ones(len(gram))
    on_face = np.arange(len(gram)) % mesh.shape[1] == mesh.y_cell_count
    u = solve_map_opening(0 * ones, np.where(on_face, 0.005, 0.5), ones, ones)
    cracked, visited_shapes = u > u.max() / 2, set[bytes]()
    while cracked.tobytes() not in visited_shapes and len(visited_shapes) < _MAX_ITERATIONS:
        visited_shapes.add(cracked.tobytes())
        u = solve_map_opening(
            cracked.astype(float),
            np.where(cracked, 0.5, 0.1),
            (~cracked).astype(float),
            np.where(cracked, 0.3, 1),
        )
        g = 1 - force_relief @ u
        crack_cost = _compute_gaussian_cost(u, 1, 0.5) + _compute_gaussian_cost(g, 0, 0.3)
        ligament_cost = _compute_gaussian_cost(u, 0, 0.1) + _compute_gaussian_cost(g, 1, 1)
        cracked = find_minimum_cut((ligament_cost - crack_cost).reshape(mesh.shape), _BOUNDARY_COST).ravel()
    return NodalCrack(mesh, unit_mm * u, cracked, problem.plane_mm, {"rounds": len(visited_shapes)})


def find_minimum_cut(gain: Floats, boundary_cost: float) -> Bools:
    """Return the mask that maximises the selected `gain` minus `boundary_cost` per boundary edge."""
    cell_count, cell_index = gain.size, np.arange(gain.size).reshape(gain.shape)
    capacity = np.zeros((cell_count + 2, cell_count + 2))
    for cells, neighbours in ((cell_index[:-1], cell_index[1:]), (cell_index[:, :-1], cell_index[:, 1:])):
        capacity[cells, neighbours] = capacity[neighbours, cells] = boundary_cost
    source, sink = cell_count, cell_count + 1
    capacity[source, :cell_count], capacity[:cell_count, sink] = np.clip(
        [gain.ravel(), -gain.ravel()], 0, 5 * boundary_cost
    )
    graph = sparse.csr_array(np.rint(1e4 * capacity).astype(np.int32))
    residual_graph = (graph - maximum_flow(graph, source, sink).flow) > 0
    return np.isin(cell_index, breadth_first_order(residual_graph, source, return_predecessors=False))


def _compute_gaussian_cost(value: Floats, mean: float, sd: float) -> Floats:
    """Return the Gaussian negative log density, up to a constant."""
    return np.asarray(((value - mean) / sd) ** 2 / 2 + np.log(sd))
