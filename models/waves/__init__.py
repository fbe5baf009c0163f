"""Guided waves: from raw records to compensated envelopes, damage indices and sensor health."""
