"""Check MQTT messages, as JSON on stdin, with Home Assistant's own schemas. No server runs."""

import asyncio
import json
import sys
from importlib import import_module

from homeassistant.components.mqtt.schemas import MQTT_ORIGIN_INFO_SCHEMA
from homeassistant.core import HomeAssistant


async def check(messages):
    HomeAssistant(".")  # templates need one to exist
    for topic, payloads in messages.items():
        if topic.startswith("homeassistant/"):
            platform, config = topic.split("/")[1], json.loads(payloads[-1])
            schema = import_module(f"homeassistant.components.mqtt.{platform}").DISCOVERY_SCHEMA
            accepted = schema(config)
            assert config.keys() <= accepted.keys(), "the schema drops keys that it doesn't know"
            MQTT_ORIGIN_INFO_SCHEMA(config["origin"])
            for state in messages[accepted["state_topic"]]:
                if platform == "event":
                    assert json.loads(state)["event_type"] in accepted["event_types"]
                elif platform == "sensor":
                    shown = accepted["value_template"].async_render_with_possible_json_value(state)
                    if "state_class" in config:
                        float(shown)
                    else:
                        assert shown == (json.loads(state)["activity"] or "none")
                else:
                    assert state in (accepted["payload_on"], accepted["payload_off"])
            known = accepted["payload_available"], accepted["payload_not_available"]
            assert set(messages[accepted["availability_topic"]]) <= set(known)
            print(platform)


asyncio.run(check(json.load(sys.stdin)))
