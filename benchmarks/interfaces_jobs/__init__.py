"""The inputs and measurements of interfaces.py."""
