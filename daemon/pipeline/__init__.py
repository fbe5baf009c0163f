"""Synchronous processing of inspections and commands: baseline, model, alarms and forecast."""
