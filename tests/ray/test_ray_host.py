"""A local Ray in a network namespace that has only loopback, for `test_ray.py`.

Run as a program, this starts Ray and then calls the functions that the tests send it.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from tests.servers import need

ROOT = Path(__file__).parents[2]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def namespace_command():
    need(shutil.which("unshare"), "Ray runs only in a network namespace, and unshare is missing")
    commands = ["unshare", "--net"], ["unshare", "--net", "--map-root-user"]
    allowed = [
        c for c in commands if not subprocess.run([*c, "true"], capture_output=True).returncode
    ]
    need(allowed, "Ray runs only in a network namespace, and none can be made here")
    return allowed[0]


def quiet_environment(home):
    # Even with usage statistics off, Ray asks three clouds' metadata servers where it is running,
    # unless it finds this file.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        "HOME": home,
        "PYTHONPATH": str(ROOT),
        "RAY_TMPDIR": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        # On every system, this binds to loopback instead of finding the route to 8.8.8.8.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    }


@contextmanager
def isolated_ray():
    """Gives `call(function, *arguments, **options)`, which runs the function on Ray's driver."""
    command = [*namespace_command(), sys.executable, "-m", __name__]
    ours, theirs = Pipe()

    def call(function, *arguments, **options):
        ours.send((function, arguments, options))
        result, failure = ours.recv()
        assert failure is None, failure
        return result

    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:
        with theirs:
            driver = subprocess.Popen(
                [*command, str(theirs.fileno())],
                env=quiet_environment(home),
                pass_fds=[theirs.fileno()],
            )
        try:
            with ours:
                yield call
            driver.wait(30)
        finally:
            driver.kill()  # Ray's processes end with their driver.
            driver.wait()


def unroutable_attempts():
    """How often anything in the namespace has tried an address that is not loopback."""
    names, values = map(str.split, Path("/proc/net/snmp").read_text().splitlines()[:2])
    count = int(values[names.index("OutNoRoutes")])
    with suppress(FileNotFoundError):
        words = Path("/proc/net/snmp6").read_text().split()
        count += int(words[words.index("Ip6OutNoRoutes") + 1])
    return count


def raise_loopback():
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("this is not an empty network namespace, so Ray will not be started")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def serve(connection):
    raise_loopback()
    import ray

    # A node with TPUs would ask Google's metadata server about them.
    hardware = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}}
    with (
        ray.init("local", include_dashboard=False, object_store_memory=500 << 20, **hardware),
        suppress(EOFError),
    ):
        while True:
            function, arguments, options = connection.recv()
            try:
                connection.send((function(*arguments, **options), None))
            except Exception:
                connection.send((None, traceback.format_exc()))


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    serve(Connection(descriptor))
