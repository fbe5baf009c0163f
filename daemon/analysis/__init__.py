"""Offline commands on files: index tables, calibration, DIC, growth and detection probability."""
