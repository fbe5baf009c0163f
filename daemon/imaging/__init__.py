"""Live analysis of camera images: crack length by image correlation, and hidden cracks."""
