"""Run any release's `psan`, and end with its peak memory in MB and its milliseconds a round."""

import re
import sys
import time
from pathlib import Path

from psan_flwr.cli.main import main

starts: list[float] = []
if sys.argv[1] == "run":
    from psan_flwr import PSAN

    configure = PSAN.configure_train

    def timed(*arguments: object) -> object:
        """Note when a round starts."""
        starts.append(time.perf_counter())
        return configure(*arguments)

    PSAN.configure_train = timed

status = main(sys.argv[1:])
kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
print(kilobytes * 1024 / 1e6, 1e3 * (starts[-1] - starts[0]) / (len(starts) - 1) if starts else 0)
sys.exit(status)
