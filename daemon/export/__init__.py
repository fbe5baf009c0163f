"""Exports a data directory as CSV, Parquet or HDF5, and its scans as a list that can be replayed."""
