"""Live detection of a crack on the back face from surface strain."""
