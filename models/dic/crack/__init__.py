"""Crack detection and measurement in displacement fields.

Points z = x + iy and displacements u + iv are complex numbers. A path runs from a crack's origin to its tip.
`kappa` is Kolosov's constant, and `sd` is a standard deviation.
"""
