"""The MQTT client, and the embedded broker that runs if the config names no broker."""
