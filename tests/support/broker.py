"""A real Mosquitto on loopback."""

import os
import shutil
import subprocess
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client

from psan_flwr.runs.local_flower import free_port, stop_tree, wait_for_port
from tests.support.compose import wait_until


class Broker:
    """Mosquitto with one user, and a client that keeps all messages by topic."""

    def __init__(self, more=""):
        self.port, self.messages = free_port(), {}
        self.url = f"mqtt://home@127.0.0.1:{self.port}"
        subprocess.run(["mosquitto_passwd", "-b", "-c", "users", "home", "sésame"], check=True)
        settings = f"listener {self.port} 127.0.0.1\npassword_file users\nuser root\n"
        Path("mosquitto.conf").write_text(settings + more)

    def start(self):
        program = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
        self.process = subprocess.Popen([program, "-c", "mosquitto.conf"])
        assert wait_for_port(self.port, self.process)
        self.client, subscribed = Client(CallbackAPIVersion.VERSION2), []
        self.client.username_pw_set("home", "sésame")
        self.client.on_connect = lambda client, *_: client.subscribe("#", 1)
        self.client.on_subscribe = lambda *_: subscribed.append(True)
        self.client.on_message = lambda _, __, m: self.under(m.topic).append(
            m.payload.decode(errors="replace")
        )
        self.client.connect("127.0.0.1", self.port)
        self.client.loop_start()
        wait_until(lambda: subscribed, 30)

    def under(self, topic):
        return self.messages.setdefault(topic, [])

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
        stop_tree(self.process, grace=0)
