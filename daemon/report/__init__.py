"""The printable report of a data directory."""
