"""Servers that simulate the load frame, generator, oscilloscope and switch with their real commands."""

from lambwatch.simulators.wire.rig import SimulatedRig, serve_rig

__all__ = ["SimulatedRig", "serve_rig"]
