"""Diagnosing a receiver's connection: the address, the certificate, the clock and the key."""

import ssl
import time
from contextlib import closing
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx

from psan_flwr.deploy.flower_internals import SECONDS_AHEAD, SECONDS_BEHIND, Fleet
from psan_flwr.deploy.keys import load_private_key
from psan_flwr.deploy.record import LOCAL_NAMES, is_local_name
from psan_flwr.errors import DeployError

_OUT_OF_DATE = (9, 10)  # OpenSSL's codes for a certificate that is not yet or no longer valid


@dataclass(frozen=True)
class Finding:
    """The first thing that is wrong."""

    topic: str
    """"address", "server", "certificate", "clock" or "key"."""
    cause: str

    @property
    def may_pass(self) -> bool:
        """Whether it may go away by itself."""
        return self.topic in ("address", "server")


def diagnose(server: str, authority: Path, key: Path) -> Finding | None:
    """Greet the server as this receiver would, but with a request that changes nothing."""
    try:
        private = load_private_key(key, ssh=True)
    except (DeployError, OSError) as error:
        return Finding("key", str(error))
    try:
        fleet = Fleet(server, authority.read_bytes(), private)
    except (OSError, ValueError) as error:
        return Finding("certificate", f"{authority} can't be used: {error}")
    try:
        with closing(fleet):
            fleet.probe()
    except httpx.HTTPStatusError as error:
        return _from_answer(error.response, server)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return _from_failure(error, server)
    except ValueError:
        pass
    return Finding("address", f"{server} answers, but not as a SuperLink")


def _from_answer(response: httpx.Response, server: str) -> Finding | None:
    match response.status_code:
        case httpx.codes.BAD_REQUEST:
            return None
        case httpx.codes.UNAUTHORIZED:
            ahead = time.time() - parsedate_to_datetime(response.headers["date"]).timestamp()
            return Finding(
                "clock",
                f"ours is about {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the "
                f"server's, which allows {SECONDS_AHEAD} s ahead and {SECONDS_BEHIND} "
                "s behind. Set both by NTP",
            )
        case httpx.codes.PRECONDITION_FAILED:
            return Finding(
                "key",
                "it is revoked or not registered. A revoked key never works again: where "
                "authority.key is, delete this receiver's folder and its .pub file, and name it to "
                "`psan deploy init --receivers`. For any new key, put the .pub file into the "
                "server's receivers/, and run `docker compose run --rm register` there",
            )
        case httpx.codes.BAD_GATEWAY | httpx.codes.GATEWAY_TIMEOUT:
            return Finding("server", f"the proxy at {server} answers, but its SuperLink is down")
    return Finding("address", f"{server} answers {response.status_code}, which no SuperLink does")


def _from_failure(error: BaseException, server: str) -> Finding:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if not isinstance(cause, ssl.SSLCertVerificationError):
        hint = f". {LOCAL_NAMES}" if is_local_name(server) else ""
        return Finding("address", f"{server} can't be reached ({error}){hint}")
    advice = "Run `psan deploy init` with this address, and copy ca.crt and the server's keys again"
    if cause.verify_code in _OUT_OF_DATE:
        advice = f"Our clock says {time.strftime('%Y-%m-%d')}. If that is right: {advice.lower()}"
    return Finding("certificate", f"{cause.verify_message.rstrip('.')}. {advice}")
