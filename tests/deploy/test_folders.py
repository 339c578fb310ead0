import stat

import pytest
import yaml
from cryptography import x509

from tests.support.places import ROOT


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
    keys = secrets(tmp_path / "d")
    assert keys.keys() == {
        "authority.key",
        "server/keys/server.key",
        "receivers/hall/keys/node.key",
        "receivers/lab/keys/node.key",
    }
    assert len(set(keys.values())) == 4
    assert {stat.S_IMODE((tmp_path / "d" / name).stat().st_mode) for name in keys} == {0o600}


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
