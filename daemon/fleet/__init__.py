"""The fleet view: all structures on a broker, ranked by severity."""
