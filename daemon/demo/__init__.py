"""A simulated fatigue test that runs from an undamaged specimen to a critical crack."""
