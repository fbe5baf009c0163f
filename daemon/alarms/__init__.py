"""Classification of inspections, and the debouncing, latching and shelving of alarms."""
