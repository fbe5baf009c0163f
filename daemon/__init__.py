"""The application: config, acquisition, pipeline, alarms, store, MQTT, web pages and command line."""

__version__ = "0.5.0"
