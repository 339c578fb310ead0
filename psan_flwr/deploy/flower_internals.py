"""All that a node and its SuperLink take from Flower 1.42's private parts.

tests/deploy/test_flower_internals.py fails when Flower changes one of them. Run as a script, this
is a node's worker. So it imports nothing of ours, or the image's code would hide the server's.
"""

import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.app.message import remove_content_from_message
from flwr.common import constant, serde
from flwr.common.config import get_fused_config_from_fab, get_project_config
from flwr.proto import fab_pb2, fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, run_pb2
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

SECONDS_AHEAD, SECONDS_BEHIND = constant.SYSTEM_TIME_TOLERANCE, constant.TIMESTAMP_TOLERANCE
"""How far a node's clock may be from the server's."""
TransferError = (inflatable_utils.ObjectPullError, inflatable_utils.ObjectPushError)

_FIRST_PAUSE = 0.1  # seconds before a part that the server is still uploading is asked for again
_BUSY_MILLISECONDS = 20_000  # within a client's timeout of 30 s. Flower's own is 5 s
_UNKNOWN_KEY = "No SuperNode found with the given public key"
_PROBE = "Heartbeat interval 0.0 is out of bounds"


class Fleet:
    """A SuperLink's fleet routes, as one node uses them. Failures are those of httpx."""

    def __init__(
        self,
        address: str,
        authority: bytes,
        key: EllipticCurvePrivateKey,
        retry: Callable[..., Any] = lambda call, request: call(request),
    ) -> None:
        """`retry(call, request)` makes each call about a message, and may repeat it."""
        signer = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = FleetHttpClient.from_server_address(address, False, authority, [signer])
        self._key, self._retry = public_key_to_bytes(key.public_key()), retry
        self._node = node_pb2.Node()

    def probe(self) -> None:
        """Change nothing: the SuperLink looks the key up, and then refuses a heartbeat of 0 s."""
        self._client.ActivateNode(fleet_pb2.ActivateNodeRequest(public_key=self._key))

    def join(self) -> None:
        """Go online."""
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._key, heartbeat_interval=constant.HEARTBEAT_DEFAULT_INTERVAL
        )
        self._node = node_pb2.Node(node_id=self._client.ActivateNode(request).node_id)

    def beat(self) -> None:
        """Stay online for another minute."""
        self._client.SendNodeHeartbeat(
            heartbeat_pb2.SendNodeHeartbeatRequest(
                node=self._node, heartbeat_interval=constant.HEARTBEAT_DEFAULT_INTERVAL
            )
        )

    def leave(self) -> None:
        """Go offline, so that the key is free at once."""
        self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id))

    def close(self) -> None:
        """End the connection."""
        self._client.close()

    def pull(self) -> Message | None:
        """Download the next message, if there is one."""
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        answer = self._retry(self._client.PullMessages, request)
        if not answer.messages_list:
            return None
        tree = answer.message_object_trees[0]
        ids = (self._node, answer.messages_list[0].metadata.run_id)
        message = inflatable_utils.pull_and_inflate_object_from_tree(
            tree,
            inflatable_protobuf_utils.make_pull_object_fn_protobuf(
                partial(self._retry, self._client.PullObject), *ids
            ),
            inflatable_protobuf_utils.make_confirm_message_received_fn_protobuf(
                partial(self._retry, self._client.ConfirmMessageReceived), *ids
            ),
            return_type=Message,
            initial_backoff=_FIRST_PAUSE,
        )
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def push(self, reply: Message, seconds: float) -> None:
        """Upload a reply that took `seconds` of work."""
        with inflatable_object.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            request = fleet_pb2.PushMessagesRequest(
                node=self._node,
                messages_list=[serde.message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[inflatable_object.get_object_tree(reply)],
                clientapp_runtime_list=[seconds],
            )
            answer = self._retry(self._client.PushMessages, request)
            inflatable_utils.push_objects(
                inflatable_object.get_all_nested_objects(reply),
                inflatable_protobuf_utils.make_push_object_fn_protobuf(
                    partial(self._retry, self._client.PushObject),
                    self._node,
                    reply.metadata.run_id,
                    answer.session_id,
                ),
                object_ids_to_push=set(answer.objects_to_push),
            )

    def app_of(self, run_id: int, node_config: UserConfig) -> tuple[bytes, bytes]:
        """Return a run's bundle and this node's first context, as the worker takes them."""
        found = self._retry(
            self._client.GetRun, run_pb2.GetRunRequest(node=self._node, run_id=run_id)
        )
        run = serde.run_from_proto(found.run)
        request = fab_pb2.GetFabRequest(node=self._node, hash_str=run.fab_hash, run_id=run_id)
        bundle: bytes = self._retry(self._client.GetFab, request).fab.content
        config = get_fused_config_from_fab(bundle, run)
        context = Context(run_id, self._node.node_id, node_config, RecordDict(), config)
        return bundle, serde.context_to_proto(context).SerializeToString()


def status_of(error: Exception) -> int | None:
    """Return the HTTP status of a failed call, if the server answered."""
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def packed(message: Message) -> bytes:
    """Return a message as it travels between a node and its worker."""
    return bytes(serde.message_to_proto(message).SerializeToString())


def unpacked(data: bytes) -> Message:
    """Undo `packed`."""
    return serde.message_from_proto(message_pb2.Message.FromString(data))


def failure(message: Message, reason: str) -> Message:
    """Answer a message with an error."""
    _answer_as_addressee(message)
    error = Error(constant.ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
    return Message(error, reply_to=message)


def _answer_as_addressee(message: Message) -> None:
    TaskIdentity.task_id, TaskIdentity.run_id = 1, message.metadata.run_id
    TaskIdentity.node_id = message.metadata.dst_node_id


def in_one_transaction(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Make a handler atomic, so that a message counts as delivered only if it is returned."""
    from sqlalchemy import text

    def atomic(request: Any, state: Any, *more: Any, **named: Any) -> Any:
        with state.session() as session:
            session.execute(text("BEGIN IMMEDIATE"))
            return handler(request, state, *more, **named)

    return atomic


def _reword_refusal(record: logging.LogRecord) -> bool:
    """A receiver may start before its key is registered, and it waits. That is no error."""
    if _UNKNOWN_KEY in record.getMessage():
        record.levelno, record.levelname = logging.INFO, "INFO"
        record.msg, record.args = "A receiver waits, since its key is not registered", ()
    return _PROBE not in record.getMessage()


def run_superlink() -> None:
    """Run `flower-superlink`, so that a busy database loses nothing.

    It waits longer for the database, and then answers 503, which Flower's own parts try again,
    where 500 ends them. An upload may be repeated, in whole or in part, when its answer was lost.
    Neither a `probe` nor a good request is logged.
    """
    from flwr.server.superlink.linkstate.sql_linkstate import SqlLinkState
    from flwr.supercore import sql_mixin
    from flwr.superlink.cli import flower_superlink
    from flwr.superlink.servicer.fleet import fleet_handlers
    from flwr.superlink.servicer.runtime import runtime_handlers
    from sqlalchemy import Engine, ExceptionContext, event, text
    from starlette.exceptions import HTTPException

    @event.listens_for(Engine, "handle_error")
    def ask_to_try_again(context: ExceptionContext) -> None:
        if "database is locked" in str(context.original_exception):
            raise HTTPException(httpx.codes.SERVICE_UNAVAILABLE)

    store = SqlLinkState.store_message_and_object_tree

    def store_again(state: SqlLinkState, message: Message, tree: Any, session: str) -> Any:
        if message.metadata.reply_to_message_id and tree.object_id in state.object_store:
            return True, state.preregister_object_tree(tree, session)
        return store(state, message, tree, session)

    store_part = SqlLinkState.store_object

    def store_part_again(state: SqlLinkState, run: int, push: str, part: str, data: bytes) -> bool:
        with state.session() as session:
            # Flower's own call would report a busy database as a refusal, which nobody repeats.
            session.execute(text("BEGIN IMMEDIATE"))
            return store_part(state, run, push, part, data) or bool(state.object_store.get(part))

    SqlLinkState.store_message_and_object_tree = store_again  # type: ignore[assignment]
    SqlLinkState.store_object = store_part_again  # type: ignore[assignment]
    for handlers in (vars(fleet_handlers), vars(runtime_handlers)):
        handlers["pull_messages"] = in_one_transaction(handlers["pull_messages"])
    pragmas = dict(vars(sql_mixin)["SQLITE_PRAGMAS"], busy_timeout=str(_BUSY_MILLISECONDS))
    vars(sql_mixin)["SQLITE_PRAGMAS"] = tuple(pragmas.items())
    logging.getLogger("flwr").addFilter(_reword_refusal)
    logging.getLogger("uvicorn.access").addFilter(lambda r: not r.getMessage().endswith(" 200"))
    flower_superlink()


def _work(node: Connection) -> None:
    """Take a bundle, and then answer each message in its context, until the node hangs up."""
    from flwr.cli.install import install_from_fab
    from flwr.supercore.object_ref import load_app

    bundle = node.recv_bytes()

    @cache
    def installed() -> tuple[str, Path]:
        folder = install_from_fab(bundle, skip_prompt=True)
        return get_project_config(folder)["tool"]["flwr"]["app"]["components"]["clientapp"], folder

    while True:
        context = serde.context_from_proto(message_pb2.Context.FromString(node.recv_bytes()))
        message = unpacked(node.recv_bytes())
        _answer_as_addressee(message)
        try:
            reference, folder = installed()  # here, so that the server is told if it fails
            reply = load_app(reference, ImportError, folder)(message, context)
        except Exception as error:  # the app may raise anything
            traceback.print_exc()
            reply = failure(message, str(error) or repr(error))
        node.send_bytes(serde.context_to_proto(context).SerializeToString())
        node.send_bytes(packed(reply))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _work(Connection(int(sys.argv[1])))
