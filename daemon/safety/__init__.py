"""Arming authorization, limit supervision and the stop sequence of the load frame."""
