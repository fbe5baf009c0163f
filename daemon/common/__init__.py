"""Utilities that depend on no other part of the daemon: clock, logging, output files and plotting."""
