"""A private certificate authority for TLS, and a key for each receiver. No key is overwritten."""

import ipaddress
import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from psan_flwr.errors import DeployError
from psan_flwr.log import LOG

_LIFETIME = timedelta(days=3650)  # receivers sit unattended, and only `init` renews a certificate
_RENEWED_BEFORE = timedelta(days=365)
_AUTHORITY = "psan-flwr authority"


def _private_key(path: Path, ssh: bool = False) -> ec.EllipticCurvePrivateKey:
    """Load the key at `path`, making it first if there is none."""
    if not path.exists():
        text = ec.generate_private_key(ec.SECP384R1()).private_bytes(
            Encoding.PEM,
            PrivateFormat.OpenSSH if ssh else PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        _write_secret(path, text)
    return load_private_key(path, ssh)


def _write_secret(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def load_private_key(path: Path, ssh: bool) -> ec.EllipticCurvePrivateKey:
    """Read a key in OpenSSH's form, or else in PKCS #8."""
    load = serialization.load_ssh_private_key if ssh else serialization.load_pem_private_key
    try:
        key = load(path.read_bytes(), None)
    except (ValueError, TypeError) as error:
        raise DeployError(f"{path} is not a readable key. Restore it, or remove it.") from error
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise DeployError(f"{path} is not an elliptic-curve key.")
    return key


def make_node_key(private: Path, public: Path) -> None:
    """Make a receiver's key pair, in the OpenSSH form that Flower reads.

    A public key alone means that the private one has gone to its receiver, so it stays.
    """
    if not public.exists():
        key = _private_key(private, ssh=True).public_key()
        public.parent.mkdir(parents=True, exist_ok=True)
        public.write_bytes(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n")


def make_neighbour_key(authority_key: Path, path: Path) -> None:
    """Write the secret with which receivers encrypt for each other.

    It is derived from the authority's key, which the server never gets. So every receiver has the
    same one whenever it is added, and there is nothing more to back up.
    """
    if not path.exists():
        number = load_private_key(authority_key, ssh=False).private_numbers().private_value
        secret = HKDF(hashes.SHA256(), 32, None, b"psan-flwr neighbours").derive(b"%x" % number)
        _write_secret(path, secret.hex().encode() + b"\n")


def make_server_keys(authority_key: Path, folder: Path, hosts: Iterable[str]) -> None:
    """Write `ca.crt`, `server.key` and a `server.crt` that is good for `hosts` into `folder`."""
    authority_path, certificate_path = folder / "ca.crt", folder / "server.crt"
    if authority_path.exists() and not authority_key.exists():
        raise DeployError(
            f"{authority_key} is missing, and the receivers trust no other. Restore it."
        )
    signer, key = _private_key(authority_key), _private_key(folder / "server.key")
    if authority_path.exists() and _runs_out(_load_certificate(authority_path)):
        LOG.warning("ca.crt was running out, and is renewed. Copy it to every receiver")
        authority_path.unlink()
    if not authority_path.exists():
        flags = dict.fromkeys(("key_cert_sign", "crl_sign"), True) | dict.fromkeys(
            (
                "digital_signature",
                "content_commitment",
                "key_encipherment",
                "data_encipherment",
                "key_agreement",
                "encipher_only",
                "decipher_only",
            ),
            False,
        )
        critical = [x509.BasicConstraints(ca=True, path_length=0), x509.KeyUsage(**flags)]
        authority_path.write_bytes(_certificate(_AUTHORITY, signer, signer, critical))

    # The proxy reaches the SuperLink by its service name, and the SuperLink itself by loopback.
    names = {_general_name(host) for host in (*hosts, "superlink", "127.0.0.1")}
    if certificate_path.exists():
        old = _load_certificate(certificate_path)
        covered = set(old.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
        if _runs_out(old):
            LOG.warning("server.crt was running out, and is renewed. Copy it to the server")
        elif names <= covered and old.public_key() == key.public_key():
            return
        names |= covered
    extensions = [x509.SubjectAlternativeName(sorted(names, key=str))]
    certificate_path.write_bytes(_certificate("psan-flwr server", key, signer, extensions))


def _load_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise DeployError(f"{path} is not a readable certificate. Restore it.") from error


def _runs_out(certificate: x509.Certificate) -> bool:
    now = datetime.now(UTC)
    first, last = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return not first <= now <= last - _RENEWED_BEFORE


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _certificate(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    extensions: Iterable[x509.ExtensionType],
) -> bytes:
    subject_name, issuer_name = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        for name in (subject, _AUTHORITY)
    )
    start = datetime.now(UTC) - timedelta(days=1)  # a receiver's clock may be behind
    builder = x509.CertificateBuilder(
        issuer_name,
        subject_name,
        key.public_key(),
        x509.random_serial_number(),
        start,
        start + _LIFETIME,
    )
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)
