"""What keeps a receiver from its server: the address, the certificate, the clock or the key."""

import ssl
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from psan_flwr.deploy.keys import load_private_key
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
        """Whether waiting may mend it."""
        return self.topic in ("address", "server")


def diagnose(server: str, authority: Path, key: Path) -> Finding | None:
    """Greet the server as this receiver would, but with a request that changes nothing."""
    try:
        private = load_private_key(key, ssh=True)
    except (DeployError, OSError) as error:
        return Finding("key", str(error))
    signer = NodeAuthHttpInterceptor(private, private.public_key())
    try:
        client = FleetHttpClient.from_server_address(
            server, False, authority.read_bytes(), [signer]
        )
    except (OSError, ValueError) as error:
        return Finding("certificate", f"{authority} can't be used: {error}")
    # The SuperLink looks the key up first, and then refuses a heartbeat of 0 s.
    request = ActivateNodeRequest(
        public_key=public_key_to_bytes(private.public_key()), heartbeat_interval=0
    )
    try:
        with client:
            client.ActivateNode(request)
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
                f"server's, which allows {SYSTEM_TIME_TOLERANCE} s ahead and {TIMESTAMP_TOLERANCE} "
                "s behind. Set both by NTP",
            )
        case httpx.codes.PRECONDITION_FAILED:
            return Finding(
                "key",
                "it is revoked or not registered, so the server will not activate it. Put this "
                "receiver's .pub file into the server's receivers/, and run `register` there",
            )
        case httpx.codes.BAD_GATEWAY | httpx.codes.GATEWAY_TIMEOUT:
            return Finding("server", f"the proxy at {server} answers, but its SuperLink is down")
    return Finding("address", f"{server} answers {response.status_code}, which no SuperLink does")


def _from_failure(error: BaseException, server: str) -> Finding:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if not isinstance(cause, ssl.SSLCertVerificationError):
        return Finding("address", f"{server} can't be reached ({error})")
    advice = "Run `psan deploy init` with this address, and copy ca.crt and the server's keys again"
    if cause.verify_code in _OUT_OF_DATE:
        advice = f"Our clock says {time.strftime('%Y-%m-%d')}. If that is right: {advice.lower()}"
    return Finding("certificate", f"{cause.verify_message.rstrip('.')}. {advice}")
