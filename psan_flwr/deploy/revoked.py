"""Receivers' public keys, and which of them are shut out.

Revocations lie beside the keys, as `NAME.revoked`, so that they outlast the SuperLink's database.
"""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key

from psan_flwr.errors import DeployError
from psan_flwr.storage import write_file


def admitted_keys(folder: Path) -> dict[str, bytes]:
    """Return the keys of the `NAME.pub` files that are not revoked, in Flower's encoding."""
    paths = [path for path in _files(folder) if path.suffix == ".pub"]
    if not paths:
        raise DeployError(f"{folder} holds no NAME.pub file, so there is nobody to register.")
    revoked = revoked_keys(folder)
    return {path.stem: key for path in paths for key in _keys_in(path) if key not in revoked}


def revoked_keys(folder: Path) -> dict[bytes, str]:
    """Return the revoked keys, each with the name that it had."""
    paths = [path for path in _files(folder) if path.suffix == ".revoked"]
    return {key: path.stem for path in paths for key in _keys_in(path)}


def note_revoked(folder: Path, name: str) -> None:
    """Add a receiver's present key to those that it must never use again."""
    path = folder / f"{name}.revoked"
    earlier = path.read_bytes().splitlines() if path.exists() else []
    lines = dict.fromkeys([*earlier, (folder / f"{name}.pub").read_bytes().strip()])
    write_file(path, b"".join(line + b"\n" for line in lines))
    path.chmod(0o644)


def _files(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:  # a glob would find nothing, and say nothing
        raise _unreadable(folder, error) from error


def _keys_in(path: Path) -> list[bytes]:
    try:
        keys = [
            load_ssh_public_key(line) for line in path.read_bytes().splitlines() if line.strip()
        ]
    except OSError as error:
        raise _unreadable(path, error) from error
    except (ValueError, UnsupportedAlgorithm) as error:
        raise DeployError(f"{path} is not a public key in OpenSSH's form.") from error
    if not keys:
        raise DeployError(f"{path} is empty.")
    return [key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo) for key in keys]


def _unreadable(path: Path, error: OSError) -> DeployError:
    return DeployError(
        f"{path} can't be read: {error.strerror}. On the server, run `chmod -R a+rX receivers`."
    )
