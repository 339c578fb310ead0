"""Run a real Home Assistant core with its MQTT integration, in Home Assistant's own Python.

The first line of stdin is its configuration. Each further line is a service call or null, and is
answered with the states of all entities.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.auth import auth_manager_from_config
from homeassistant.setup import async_setup_component


async def main():
    logging.basicConfig(level=logging.WARNING)
    config = json.loads(sys.stdin.readline())
    hass = core.HomeAssistant(str(Path.cwd()))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth_manager_from_config(hass, [], [])
    for name in ("homeassistant", "http"):
        assert await async_setup_component(hass, name, config)
    flows = hass.config_entries.flow
    form = await flows.async_init("mqtt", context={"source": "user"})
    done = await flows.async_configure(form["flow_id"], config.pop("broker"))
    assert done["type"] == "create_entry", done
    assert await async_setup_component(hass, "automation", config)
    await hass.async_start()
    while line := await asyncio.to_thread(sys.stdin.readline):
        if call := json.loads(line):
            await hass.services.async_call(*call, blocking=True)
        print(json.dumps({s.entity_id: s.state for s in hass.states.async_all()}), flush=True)
    await hass.async_stop()


asyncio.run(main())
