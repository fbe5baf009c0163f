"""Instrument drivers and file format readers. This package does not depend on damage models or MQTT."""
