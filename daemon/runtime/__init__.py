"""Runs the pipeline from the event loop: queue, executor, watchdog, refits and command dispatch."""
