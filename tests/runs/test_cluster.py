"""`--address`, on a real Ray cluster of this machine."""

import os
import subprocess
import sys

import pytest

from psan_flwr.runs.local_flower import offline_environment
from tests.support.places import ROOT

# A private cluster that hides GPUs as a stock one does, joined by its address.
DRIVER = """
import os, sys
from unittest.mock import patch
from ray.cluster_utils import Cluster
import psan_flwr as psan
from psan_flwr.runs import cluster

head = {"num_cpus": 2, "num_gpus": 1, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
private = Cluster(initialize_head=True, head_node_args=head)

def study(network):
    keys = {"dataset": "manifest", "data_dir": sys.argv[1], "num_server_rounds": 1, "seeds": 2}
    try:
        psan.study(address=private.address, workers=1, methods=["psan"], network=network, **keys)
    except psan.PSANError as error:
        print(error)

def build(classes):
    import torch
    print("CUDA_VISIBLE_DEVICES" in os.environ, file=open(seen, "a"), flush=True)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1024, classes))

def die(classes):
    os._exit(1)

seen = sys.argv[2]
study(build)
with patch.object(cluster, "code_identity", lambda: "9.9"):
    study(None)
study(die)
private.shutdown()
"""


@pytest.mark.slow
def test_workers_see_gpus_and_a_lost_or_different_one_is_a_message(toy_data, tmp_path):
    with offline_environment() as offline:
        environment = {**os.environ, **offline, "PYTHONPATH": str(ROOT)}
        environment["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "1"
        command = [sys.executable, "-c", DRIVER, toy_data, tmp_path / "hidden"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set((tmp_path / "hidden").read_text().split()) == {"False"}
    assert "This is psan-flwr 9.9, but a worker has 0." in done.stdout
    assert "A Ray worker was lost" in done.stdout
