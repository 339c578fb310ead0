"""Flower's SuperNode, mended so that it stays in step when a run is stopped.

A node takes one message and then sends one reply. If the run is stopped just before the node
confirms a message, Flower 1.42 works on it but skips the sending. Every later reply then goes out
one message late, until the node restarts. `python -m` on this module takes the flags of
`flower-supernode`.
"""

import httpx
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ConfirmMessageReceivedResponse
from flwr.supernode.cli import flower_supernode
from flwr.supernode.fleet_http_client import FleetHttpClient

_confirm = FleetHttpClient.ConfirmMessageReceived


def _confirm_even_if_stopped(
    client: FleetHttpClient, request: ConfirmMessageReceivedRequest
) -> ConfirmMessageReceivedResponse:
    """Let the node go on to its reply, which the server then turns away."""
    try:
        return _confirm(client, request)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.FORBIDDEN:  # the answer for an ended run
            raise
        return ConfirmMessageReceivedResponse()


if __name__ == "__main__":
    FleetHttpClient.ConfirmMessageReceived = _confirm_even_if_stopped  # type: ignore[assignment]
    flower_supernode()
