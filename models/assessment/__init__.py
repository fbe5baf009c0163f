"""Assessment of inspections against one structure's baseline, labels and sizing model."""
