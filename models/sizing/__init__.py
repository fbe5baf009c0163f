"""Sizing models, which estimate a crack size with a calibrated 95% interval from features.

Three models implement `SizingModel`:

- `WaveformSizingModel` runs in the monitor. Its hundreds of waveform features share one unit and one kernel.
- `IndexSizingModel` fits tables of damage indices, each with its own unit, noise and relevance.
- `IndependentSizingModel` is the paper's method, with an independent `MultiFidelityGP` for each path.

`WaveformSizingModel` has three stages: `feature_matrix` scales the rows, `view_posterior` holds what all
loads share, and `calibration_curve` evaluates readings at one load.

The first two models share their kernel (`covariance`), row selection (`subsampling`) and posterior
(`posterior`).
A *source* is a simulation or a reference specimen; the *monitored specimen* is the high-fidelity level.
"""
