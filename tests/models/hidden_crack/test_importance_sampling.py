import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import multivariate_normal, norm

from lambwatch.models.hidden_crack.importance_sampling import generate_lattice, sample_posterior


class StandardNormalPrior:
    def compute_log_base_density(self, parameters):
        return norm.logpdf(parameters).sum(axis=1)

    def compute_log_correction(self, parameters):
        return np.zeros(len(parameters))


@pytest.mark.parametrize("dimension_count", [4, 7])
@pytest.mark.parametrize("has_seed", [False, True], ids=["unseeded", "seeded"])
def test_sample_posterior_gaussian_likelihood_matches_exact_evidence(dimension_count, has_seed):
    mean, covariance = np.linspace(-1, 1, dimension_count), 0.02 * (np.eye(dimension_count) + 0.5)
    likelihood = multivariate_normal(mean, covariance)
    parameters = ndtri(generate_lattice(400, dimension_count))
    samples = sample_posterior(
        StandardNormalPrior(),
        parameters,
        likelihood.logpdf(parameters),
        likelihood.logpdf,
        500,
        300,
        seed_parameters=mean + 0.3 * parameters[:40] if has_seed else None,
    )
    expected = multivariate_normal(cov=covariance + np.eye(dimension_count)).logpdf(mean)
    assert samples.log_evidence == pytest.approx(expected, abs=0.15)
