"""Probability of detection from tables and labelled scan lists."""
