"""A real SuperLink behind a real nginx, with no run: checks, health and revoking."""

import re
import shutil
import socket
import ssl
import subprocess
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.request import urlopen

from flwr.supernode import node_auth_http_interceptor as signing

from psan_flwr.deploy.folders import write_deployment
from psan_flwr.runs.local_flower import free_port, stop_tree, wait_for_port
from tests.support.compose import nginx_command, wait_until
from tests.support.fleet import fleet_in


def test_check_health_and_revoking_through_a_servers_life(toy_data, tmp_path, psan, monkeypatch):
    def check(*more, name="rx0"):
        keys = fleet.machines[name].folder / "keys"
        address = f"127.0.0.1:{server.port('8443')}"
        given = ["--server", address, "--authority", keys / "ca.crt", "--key", keys / "node.key"]
        return psan("deploy", "check", *given, *more)[1]

    with fleet_in(tmp_path, toy_data) as fleet:
        server = fleet.server
        fleet.add("rx0", "rx1")
        assert "psan: address: " in check()
        server.start_server()
        assert check() == "ok: address, certificate, clock and key\n"
        assert "psan: data: " in check("--data", tmp_path)
        write_deployment(tmp_path / "other", "127.0.0.1", ["rx0"], None)
        assert "psan: certificate: " in check("--authority", "other/server/keys/ca.crt")
        with monkeypatch.context() as patch:
            now, clock = signing.now, time.time
            patch.setattr(signing, "now", lambda: now() + timedelta(seconds=10))
            patch.setattr(time, "time", lambda: clock() + 10)
            assert " s ahead of the server's" in check()

        server.operate("revoke", "rx1")
        assert fleet.status() == ({"rx0": "never connected", "rx1": "revoked"}, [])
        assert "psan: key: " in check(name="rx1")
        assert "A receiver waits" in server.log("superlink")
        assert not re.search("ERROR|PUBLIC KEY", server.log("superlink"))
        node = fleet.machines["rx0"]
        node.start("node")
        wait_until(lambda: node.is_healthy("node"), 90)
        assert server.is_healthy("proxy")

        server.kill("superlink")
        assert not server.is_healthy("proxy")
        wait_until(lambda: "Waiting: the server answers 502" in node.log("node"), 30)
        assert "psan: server: the proxy" in check()
        node.kill()

        shutil.rmtree(server.volume("state"))  # as `docker compose down -v` does
        server.start_server()
        assert check().startswith("ok")
        assert "psan: key: " in check(name="rx1")


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.server_address[0].encode())


def answer_names(listener, address):
    """Be a name server that gives `address[0]` for any name."""
    while (query := listener.recvfrom(512))[0]:
        header = query[0][:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        record = bytes.fromhex("c00c 0001 0001 00000001 0004") + socket.inet_aton(address[0])
        listener.sendto(header + query[0][12:] + record, query[1])


def test_the_proxy_follows_the_superlink_to_another_address(tmp_path):
    server, _ = write_deployment(tmp_path / "d", "127.0.0.1", ["rx0"], None)
    tls, address = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ["127.0.0.2"]
    tls.load_cert_chain(server / "keys/server.crt", server / "keys/server.key")
    link, names, health, fleet = (free_port() for _ in range(4))
    links = [HTTPServer((host, link), Healthy) for host in ("127.0.0.2", "127.0.0.3")]
    for each in links:
        each.socket = tls.wrap_socket(each.socket, server_side=True)
        Thread(target=each.serve_forever, daemon=True).start()
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", names))
    Thread(target=answer_names, args=(listener, address), daemon=True).start()

    config = (server / "nginx.conf").read_text()
    for inside, here in {
        "127.0.0.11": f"127.0.0.1:{names}",
        ":8000": f":{link}",
        ":8080": f":{health}",
        "listen 8443": f"listen 127.0.0.1:{fleet}",
        "/keys/": f"{server}/keys/",
    }.items():
        config = config.replace(inside, here)
    proxy = subprocess.Popen(nginx_command(config, tmp_path))
    try:
        assert wait_for_port(health, proxy)
        assert urlopen(f"http://127.0.0.1:{health}/").read() == b"127.0.0.2"
        address[0] = "127.0.0.3"
        wait_until(lambda: urlopen(f"http://127.0.0.1:{health}/").read() == b"127.0.0.3", 30)
    finally:
        stop_tree(proxy, grace=0)
        listener.sendto(b"", ("127.0.0.1", names))
        for each in links:
            each.shutdown()
            each.server_close()
