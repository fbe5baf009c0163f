"""The published reference methods that the estimator is compared with."""
