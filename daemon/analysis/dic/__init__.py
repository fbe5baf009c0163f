"""Digital image correlation of image files."""
