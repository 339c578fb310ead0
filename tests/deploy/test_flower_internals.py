"""Flower's private parts, which a release of Flower may change without a word."""

import hashlib
import inspect
import pkgutil

import pytest

# What deploy/flower_internals.py calls, replaces or imitates. After a change, read Flower's new
# code, run `make test-containers`, and only then write the new digest here.
RELIED_ON = {
    "supernode.fleet_http_client:FleetHttpClient": "9f33ca6d",
    "supernode.fleet_http_connection": "8b90826f",
    "supernode.node_auth_http_interceptor": "a4f3f514",
    "supernode.runtime.run_clientapp": "fa6612aa",
    "supernode.start_client_internal": "d6342f74",
    "supercore.corestate.sql_corestate:SqlCoreState.store_object": "903590e2",
    "supercore.inflatable.inflatable_protobuf_utils": "aeac102e",
    "supercore.inflatable.inflatable_utils": "077b26d9",
    "supercore.object_ref:load_app": "ef4c226d",
    "supercore.sql_mixin": "871b7439",
    "supercore.task_identity": "5c6b5ac4",
    "cli.install:install_from_fab": "481bd04c",
    "common.config:get_fused_config_from_fab": "59c2e88a",
    "common.serde": "a158d6bd",
    "superlink.servicer.fleet.fleet_handlers": "117665fa",
    "superlink.servicer.runtime.runtime_handlers:pull_messages": "8c998d6d",
    "server.superlink.linkstate.sql_linkstate": "4c8fc659",
}


@pytest.mark.parametrize("name", RELIED_ON)
def test_it_is_as_it_was_read(name):
    source = inspect.getsource(pkgutil.resolve_name(f"flwr.{name}"))
    assert hashlib.sha256(source.encode()).hexdigest()[:8] == RELIED_ON[name]
