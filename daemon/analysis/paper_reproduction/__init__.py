"""Reproduces the multi-fidelity paper's experiments on the simulator."""
