"""The endurance tests that soak.py runs."""
