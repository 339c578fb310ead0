import json
import os
import re
import shutil
import stat
import tomllib
from datetime import UTC, datetime, timedelta
from importlib import metadata
from unittest.mock import Mock

import pytest
import yaml
from cryptography import x509
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from psan_flwr import PSANError
from psan_flwr.deploy import keys
from psan_flwr.deploy.revoked import admitted_keys
from tests.support.places import ROOT

# What only the CUDA build of PyTorch needs, which pins those itself.
UNPINNED = re.compile("setuptools|triton|nvidia-|cuda-")


@pytest.fixture
def init(psan):
    return lambda names, server="lab.example:9000": psan(
        "deploy", "init", "d", "--server", server, "--receivers", names
    )


def secrets(folder):
    files = {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }
    return {name: data for name, data in files.items() if b"PRIVATE KEY-----" in data}


def test_each_folder_has_only_its_own_key_and_keeps_it_private(init, tmp_path):
    assert init("hall,lab")[0] == 0
    found = secrets(tmp_path / "d")
    assert found.keys() == {
        "authority.key",
        "server/keys/server.key",
        "receivers/hall/keys/node.key",
        "receivers/lab/keys/node.key",
    }
    assert len(set(found.values())) == 4
    assert {stat.S_IMODE((tmp_path / "d" / name).stat().st_mode) for name in found} == {0o600}


def test_receivers_share_a_neighbour_key_that_the_server_never_gets(init, tmp_path):
    init("hall")
    hall = tmp_path / "d/receivers/hall/keys/neighbours.key"
    key = hall.read_bytes()
    hall.unlink()  # as in a folder of an earlier release
    init("lab")
    files = [path for path in (tmp_path / "d").rglob("*") if path.is_file()]
    holders = {path for path in files if key.strip() in path.read_bytes()}
    assert holders == {hall, tmp_path / "d/receivers/lab/keys/neighbours.key"}
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}


def test_running_again_adds_a_receiver_and_an_address_and_overwrites_no_key(init, tmp_path):
    init("hall,gone")
    (tmp_path / "d/receivers/gone/keys/node.key").unlink()
    before, public = secrets(tmp_path / "d"), (tmp_path / "d/server/receivers/gone.pub").read_text()
    assert init("hall,gone,attic", "192.0.2.7")[0] == 0
    after = secrets(tmp_path / "d")
    assert after.pop("receivers/attic/keys/node.key")
    assert after == before
    assert (tmp_path / "d/server/receivers/gone.pub").read_text() == public
    certificate = x509.load_pem_x509_certificate(
        (tmp_path / "d/server/keys/server.crt").read_bytes()
    )
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {"lab.example", "192.0.2.7"} <= {str(name.value) for name in names}


def test_only_the_proxy_is_published_and_data_is_read_only(init, tmp_path):
    init("hall")
    published = {}
    for path in (ROOT / "docker-compose.yml", *(tmp_path / "d").rglob("docker-compose.yml")):
        for name, service in yaml.safe_load(path.read_text())["services"].items():
            published |= dict.fromkeys(service.get("ports", []), name)
            assert all(v.endswith(":ro") for v in service.get("volumes", []) if ":/data" in v)
    assert published == {"9000:8443": "proxy"}


@pytest.mark.parametrize(
    ("names", "server", "message"),
    [
        ("../x", "lab.example", "can't name a deployed receiver"),
        ("a;b", "lab.example", "can't name a deployed receiver"),
        ("Hall,hall", "lab.example", "would share a folder"),
        ("hall", "https://lab.example", "is not an address"),
        ("hall", "lab.example:99999", "is not an address"),
    ],
)
def test_a_bad_name_or_address_writes_nothing(names, server, message, init, tmp_path):
    status, printed = init(names, server)
    assert status == 1
    assert message in printed
    assert not (tmp_path / "d").exists()


def compose(folder):
    return yaml.safe_load((folder / "docker-compose.yml").read_text())


def test_the_pins_are_the_tested_ones_whatever_is_installed(init, tmp_path, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "999")
    init("hall")
    app = tmp_path / "d/server/app"
    (pinned,) = re.findall(r"COPY (\S+) /constraints.txt", (app / "Dockerfile").read_text())
    pins = dict(line.split("==") for line in (app / pinned).read_text().splitlines()[1:])
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    wanted, seen = [Requirement("psan-flwr")], set()
    are_all_tested = True
    while wanted:
        need = wanted.pop()
        if str(need) not in seen:
            seen.add(str(need))
            assert need.name == "psan-flwr" or pins[canonicalize_name(need.name)] in need.specifier
            installed = metadata.distribution(need.name).version.partition("+")[0]
            # Another version than the pinned one may need what that one doesn't.
            is_tested = pins.get(canonicalize_name(need.name), installed) == installed
            are_all_tested &= is_tested
            for each in map(Requirement, metadata.requires(need.name) or []):
                extras = ({"extra": extra} for extra in need.extras or [""])
                is_needed = not each.marker or any(map(each.marker.evaluate, extras))
                if is_needed and is_tested and not UNPINNED.match(each.name):
                    wanted.append(each)
    assert len(seen) > (70 if are_all_tested else 40)


def test_every_service_runs_with_the_least_that_it_needs(init, tmp_path):
    init("hall")
    for folder in (ROOT, tmp_path / "d/server", tmp_path / "d/receivers/hall"):
        for name, service in compose(folder)["services"].items():
            assert (service["cap_drop"], service["read_only"]) == (["ALL"], True), name
            assert service["security_opt"] == ["no-new-privileges:true"]
            runs_as_root = service.get("user") == "root"
            assert runs_as_root == ("cap_add" in service)
            assert not (runs_as_root and "restart" in service)


def test_a_local_name_is_said_to_be_doubtful(init):
    assert "mDNS" in init("hall", "server.local")[1]
    assert "mDNS" not in init("hall", "local.example")[1]


def test_the_one_machine_keys_move_to_a_folder_each(psan, tmp_path):
    server, public, private = (tmp_path / name for name in ("keys", "public", "private"))
    keys.make_server_keys(server / "authority.key", server, ["proxy"])  # as 0.3.0 left them
    keys.make_node_key(public / "room1-rx1.key", public / "room1-rx1.pub")
    old = secrets(tmp_path)
    for volume in compose(ROOT)["services"]["keys"]["volumes"][2:]:
        (private / volume.partition(":")[0]).mkdir(parents=True)
    assert psan("deploy", "keys", server, public, private)[0] == 0
    assert not secrets(public)
    assert secrets(server).keys() == {"server.key"}
    assert len(secrets(private)) == 19
    assert secrets(private)["room1-rx1/node.key"] == old["public/room1-rx1.key"]
    assert secrets(private)["authority/authority.key"] == old["keys/authority.key"]


def test_under_a_strict_umask_containers_can_read_all_but_the_keys(init, tmp_path):
    before = os.umask(0o077)
    try:
        init("hall")
    finally:
        os.umask(before)
    for top in ("server/app", "server/receivers", "server/nginx.conf", "receivers/hall/data"):
        for path in (tmp_path / "d" / top, *(tmp_path / "d" / top).rglob("*")):
            assert path.stat().st_mode & 0o5 == (0o5 if path.is_dir() else 0o4), path


def test_registering_nobody_is_an_error(tmp_path, monkeypatch):
    with pytest.raises(PSANError, match="nobody to register"):
        admitted_keys(tmp_path)
    monkeypatch.setattr(os, "listdir", Mock(side_effect=PermissionError(13, "Permission denied")))
    monkeypatch.setattr(os, "scandir", os.listdir)
    with pytest.raises(PSANError, match=r"Permission denied\. On the server, run `chmod"):
        admitted_keys(tmp_path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_adding_a_receiver_keeps_the_port_the_data_set_and_the_volumes(version, psan, tmp_path):
    first = ["--server", "lab.example:9000", "--receivers", "a.b", "--dataset", "widar3"]
    assert psan("deploy", "init", "d", *first)[0] == 0
    if version == 1:
        (tmp_path / "d/deployment.json").unlink()
        for name, folder in (("server", "server"), ("receiver", "receivers/a.b")):
            stored = ROOT / f"tests/deploy/version-1/{name}.yml"
            shutil.copy(stored, tmp_path / "d" / folder / "docker-compose.yml")
    if version == 2:
        record = json.loads((tmp_path / "d/deployment.json").read_text()) | {"format-version": 2}
        del record["recipe"]
        (tmp_path / "d/deployment.json").write_text(json.dumps(record))
    assert psan("deploy", "init", "d", "--receivers", "a-b,server")[0] == 0
    app = tomllib.loads((tmp_path / "d/server/app/pyproject.toml").read_text())["tool"]["flwr"]
    assert app["app"]["config"]["recipe"] == (2 if version == 3 else 1)
    server = compose(tmp_path / "d/server")
    assert server["services"]["proxy"]["ports"] == ["9000:8443"]
    assert 'dataset="widar3"' in server["services"]["submit"]["entrypoint"]
    receivers = [compose(tmp_path / "d/receivers" / name) for name in ("a.b", "a-b", "server")]
    assert all("lab.example:9000" in each["services"]["node"]["command"] for each in receivers)
    assert receivers[0]["name"] == "psan-a-b"
    assert len({each["name"] for each in (server, *receivers)}) == 4
    for each in (server, *receivers, compose(ROOT)):
        assert all(
            service["logging"]["options"]["max-size"] for service in each["services"].values()
        )


def test_expired_certificates_are_renewed(init, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_LIFETIME", timedelta(hours=1))
        init("hall")
    assert "Copy it to every receiver" in init("hall")[1]
    for name in ("server/keys/server.crt", "receivers/hall/keys/ca.crt"):
        certificate = x509.load_pem_x509_certificate((tmp_path / "d" / name).read_bytes())
        assert certificate.not_valid_after_utc > datetime.now(UTC) + timedelta(days=3000)
