"""The messages and commands that are published, received and stored, as pydantic models."""
