"""Estimation of a crack on the back face of a bar from the strain on the face that a camera observes.

x runs across the width from one edge, y through the thickness from the back face, and z along the load. The
crack lies in a plane of constant z.
"""
