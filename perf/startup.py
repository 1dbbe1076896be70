"""Times a sweep of one tiny run against `import torch`, and what the fork server saves.

    python perf/startup.py [--turns 5]

The three commands take turns, and the medians are shown. Each sweep has a new home, so it pays for Ray,
for a new MLflow store and for the report. On an otherwise idle machine, the sweep should take at most five
times `import torch` by the clock.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from measuring import SWEEPER
from scale import spec_of

_SECONDS_BETWEEN_READINGS = 0.1
_WITHOUT_FORK_SERVER = """
import contextlib
from sweeper.cli import main
from sweeper.executors.ray import fork_server

fork_server.running = contextlib.nullcontext
main()
"""


def time_command(command: list[str]) -> tuple[float, float]:
    """Returns the command's seconds by the clock, and the CPU seconds of all its processes.

    Ray's processes are killed and never waited for, so their CPU time has to be read while they run.
    """
    used: dict[int, float] = {}
    start = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(_SECONDS_BETWEEN_READINGS)
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                used[each.pid] = sum(each.cpu_times()[:2])
    seconds = time.perf_counter() - start
    if status := process.wait():
        sys.exit(f"{command} ended with status {status}")
    return seconds, sum(used.values())


def time_sweep(program: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as home:
        spec = Path(home, "tiny.json")
        spec.write_text(json.dumps(spec_of(1)))
        return time_command([*program, "run", str(spec), "--home", home])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=int, default=5)
    times = defaultdict(list)
    for _ in range(parser.parse_args().turns):
        times["import torch"].append(time_command([sys.executable, "-c", "import torch"]))
        times["a sweep of one run"].append(time_sweep(SWEEPER))
        times["without the fork server"].append(time_sweep([sys.executable, "-c", _WITHOUT_FORK_SERVER]))

    medians = {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in times.items()}
    print(f"{'':26}{'clock s':>9}{'CPU s':>9}  each turn, by the clock")
    for name, (clock, cpu) in medians.items():
        print(f"{name:26}{clock:9.1f}{cpu:9.1f}  {', '.join(f'{each:.1f}' for each, _ in times[name])}")
    (torch_clock, torch_cpu), (clock, cpu), (unforked_clock, unforked_cpu) = medians.values()
    print(f"{'times `import torch`':26}{clock / torch_clock:9.1f}{cpu / torch_cpu:9.1f}")
    print(f"{'the fork server saves':26}{unforked_clock - clock:9.1f}{unforked_cpu - cpu:9.1f}")


if __name__ == "__main__":
    main()
