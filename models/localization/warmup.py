"""Compiles the locator's kernels without a simulation, so that the first located scan is not delayed."""

import numpy as np

from lambwatch.models.localization.dictionary import CrackDictionary, SiteGrid
from lambwatch.models.localization.features import FeatureSpace
from lambwatch.models.localization.likelihood import CrackLikelihood
from lambwatch.models.localization.result import estimate_cracks
from lambwatch.models.localization.size_bias import SizeBias

_SAMPLE_COUNT = 64
_NODES_MM = np.arange(5.0)


def warm_up_locator() -> None:
    """Locate a synthetic crack on one path, which compiles each kernel or loads it from the cache."""
    times = np.arange(float(_SAMPLE_COUNT))
    reference, echo = np.exp(1j * times)[None], np.exp(2j * times)[None]
    space = FeatureSpace(np.ones(reference.shape), reference[None], (times * reference)[None])
    nodes = space.extract_features(reference + 0.1 * _NODES_MM[:, None, None] * echo, reference)
    dictionary = CrackDictionary(SiteGrid.from_nodes(("site",), 0.0, [_NODES_MM]), nodes[None])
    features = nodes[2]
    likelihood = CrackLikelihood(
        dictionary,
        SizeBias.from_prior(1),
        dictionary.compute_products(features),
        energy=float(np.vdot(features, features).real),
        noise_energy=1e-6,
        path_count=1,
        baseline_misfit=0.1,
        wavenumber=1.0,
        classify_surface_change=lambda: None,
    )
    estimate_cracks([likelihood], is_detected=True)
