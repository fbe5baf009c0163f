"""Sizing of hidden cracks from strain tables and image pairs."""
