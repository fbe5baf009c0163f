"""Creates the instrument backends and simulators that the config selects."""
