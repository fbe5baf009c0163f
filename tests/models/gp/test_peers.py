"""Agreement with GPy and emukit, which receive every replicate as a separate row."""

import warnings

import numpy as np
import pytest

from lambwatch.models.gp import Hyperparameters, MultiFidelityGP, Settings
from support import import_optional

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    GPy = import_optional("GPy")
    emukit_arrays = import_optional("emukit.multi_fidelity.convert_lists_to_array")
    emukit_kernels = import_optional("emukit.multi_fidelity.kernels")
    emukit_models = import_optional("emukit.multi_fidelity.models")

pytestmark = pytest.mark.filterwarnings("ignore:::(GPy|paramz|emukit)")

KERNELS = {"matern52": GPy.kern.Matern52, "squared_exponential": GPy.kern.RBF}
GPY_JITTER = 1e-8


def build_emukit_model(rows, hyperparameters, path):
    x_low, y_low, x_high, y_high = rows
    data = emukit_arrays.convert_xy_lists_to_arrays([x_low, x_high], [y_low[:, [path]], y_high[:, [path]]])
    kernels = [KERNELS[hyperparameters.kernel](hyperparameters.dimensions, ARD=True) for _ in range(2)]
    model = emukit_models.GPyLinearMultiFidelityModel(
        *data, emukit_kernels.LinearMultiFidelityKernel(kernels), 2
    )
    model[:] = np.hstack(
        [
            *(hyperparameters.low_variance[path], hyperparameters.low_length[path]),
            *(
                hyperparameters.delta_variance[path],
                hyperparameters.delta_length[path],
                hyperparameters.rho[path],
            ),
            *(hyperparameters.low_noise[path] - GPY_JITTER, hyperparameters.high_noise[path] - GPY_JITTER),
        ]
    )
    return model


def assert_matches_peer(model, path, grid, peer, peer_grid):
    mean, variance = model.predict(grid)
    peer_mean, peer_variance = peer.predict_noiseless(peer_grid)
    np.testing.assert_allclose(mean[:, path], peer_mean[:, 0], rtol=0, atol=1e-8)
    np.testing.assert_allclose(variance[:, path], peer_variance[:, 0], rtol=0, atol=1e-8)
    assert model.log_likelihood()[path] == pytest.approx(peer.log_likelihood(), rel=0, abs=1e-8)


@pytest.mark.parametrize("dimension_count", [1, 2])
@pytest.mark.parametrize("kernel", KERNELS)
def test_two_level_model_fixed_hyperparameters_matches_emukit(make_case, kernel, dimension_count):
    case = make_case(path_count=2, dimension_count=dimension_count)
    x_low, y_low, x_high, y_high = case.rows
    rows = np.vstack([x_low, x_low[:3]]), np.vstack([y_low, y_low[:3] + 0.01]), x_high[2:], y_high[2:]
    hyperparameters = Hyperparameters.create(
        paths=2,
        dimensions=dimension_count,
        kernel=kernel,
        rho=[0.9, 1.3],
        low_variance=[0.5, 0.8],
        low_length=[5.0, 8.0][:dimension_count],
        low_noise=[2e-4, 1e-3],
        delta_variance=[0.02, 0.1],
        delta_length=[[9.0], [4.0]],
        high_noise=[1e-3, 3e-3],
    )
    model = MultiFidelityGP.fit(*rows, hyperparameters=hyperparameters)
    for path in range(2):
        peer_grid = np.column_stack([case.grid, np.ones(len(case.grid))])
        assert_matches_peer(
            model, path, case.grid, build_emukit_model(rows, hyperparameters, path), peer_grid
        )


@pytest.mark.parametrize("kernel", KERNELS)
def test_single_level_model_fixed_hyperparameters_matches_gpy(make_case, kernel):
    case = make_case(path_count=1, dimension_count=2)
    x, y = case.rows[2:]
    hyperparameters = Hyperparameters.create(
        dimensions=2,
        kernel=kernel,
        delta_variance=0.7,
        delta_length=[6, 11],
        high_noise=2e-3,
        offset_variance=0.3,
    )
    peer = GPy.models.GPRegression(x, y, KERNELS[kernel](2, ARD=True) + GPy.kern.Bias(2))
    peer[:] = [0.7, 6, 11, 0.3, 2e-3 - GPY_JITTER]
    assert_matches_peer(
        MultiFidelityGP.fit(None, None, x, y, hyperparameters=hyperparameters), 0, case.grid, peer, case.grid
    )


@pytest.mark.parametrize("seed", range(3))
def test_fit_maximum_likelihood_is_not_improved_by_emukit(make_case, seed):
    rows = make_case(seed, path_count=1, repeat_count=3).rows
    model = MultiFidelityGP.fit(*rows, settings=Settings.paper(noise_floor_factor=0))
    peer = build_emukit_model(rows, model.hyperparameters, 0)
    peer.optimize(max_iters=20)
    assert peer.log_likelihood() < model.log_likelihood()[0] + 0.01
