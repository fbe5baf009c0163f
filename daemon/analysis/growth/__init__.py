"""Forecasts and growth rates from crack growth tables."""
