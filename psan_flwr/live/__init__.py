"""Reading live streams, detecting movements in them, and publishing events over MQTT."""
