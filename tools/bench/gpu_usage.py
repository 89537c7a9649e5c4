"""Asks nvidia-smi how busy the first GPU is, as a check on the engine's own count."""

import re
import shutil
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

QUERY = ["--id=0", "--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
LOOK_BACK_SECONDS = 1  # A sample covers up to this much of the time before it.


class GpuUsage:
    def __init__(self) -> None:
        self.samples: list[tuple[float, float]] = []

    def share(self, start: float, end: float) -> float | None:
        """The mean between two values of `time.time`, or None with no samples there."""
        shares = [share for when, share in self.samples if start + LOOK_BACK_SECONDS <= when <= end]
        return round(statistics.mean(shares), 3) if shares else None


@contextmanager
def watch_gpu() -> Iterator[GpuUsage]:
    """The samples are there on leaving."""
    usage = GpuUsage()
    if not (program := shutil.which("nvidia-smi")):
        yield usage
        return
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen([program, *QUERY], stdout=output) as process:
        try:
            yield usage
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
        output.seek(0)
        for when, percent in re.findall(r"^([\d/]+ [\d:]+\.\d+), (\d+)$", output.read(), re.MULTILINE):
            usage.samples.append((datetime.strptime(when, "%Y/%m/%d %H:%M:%S.%f").timestamp(), int(percent) / 100))
