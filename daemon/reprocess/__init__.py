"""Runs recordings or a stored history through the pipeline, with the stored settings or new ones."""
