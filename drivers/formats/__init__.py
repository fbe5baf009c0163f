"""Readers of waveform files, and interpretation of the specimen and state columns of tables."""
