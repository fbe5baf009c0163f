"""Bayesian calibration of a simulation model against measurements."""
