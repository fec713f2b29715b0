"""Connects this process to Ray. Run as a program, it is a local Ray that lives until its standard input closes."""

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from typing import Any
from unittest.mock import patch

from ..errors import WorkerError, require
from ..host.imports import optional

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
#: Ray's switch for a single host. Without it Ray listens on every interface, and learns this host's address by
#: opening a socket towards a public one.
LOCAL_SETTINGS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
#: For the connections made here: Ray's name for the cluster -> (`address` as it was given, process id).
_joined: dict[str, tuple[str | None, int]] = {}


def connect(address: str | None) -> tuple[Any, bool]:
    """The module `ray`, connected, and whether the cluster is this process's own."""
    ray = optional("ray", "backend: ray", "'feedline[ray]'")
    if not ray.is_initialized():
        _join(ray, address or start_local()[1])
        _joined[ray.get_runtime_context().gcs_address] = address, os.getpid()
    current = ray.get_runtime_context().gcs_address
    given, owner = _joined.get(current, (current, os.getpid()))
    require(owner == os.getpid(), "A connection to Ray does not survive a fork. Start this process by spawn.")
    require(
        address in (None, "auto", given, current),
        f"This process uses the Ray at {current}, so it cannot use {address} too. Give all readers one address.",
    )
    return ray, given is None


def _join(ray: Any, address: str) -> None:
    host, _, port = address.rpartition("//")[2].rpartition(":")
    host, handler = host.strip("[]"), signal.getsignal(signal.SIGTERM)
    require(address == "auto" or port.isdecimal(), f"address must be HOST:PORT or auto, not {address!r}.")
    one_host = patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    try:
        if host:  # Ray would keep trying for many minutes.
            socket.create_connection((host, int(port)), timeout=10).close()
        with one_host if host in _LOOPBACK else contextlib.nullcontext():
            ray.init(address, logging_level="WARNING")
    except (OSError, OverflowError) as error:
        raise WorkerError(
            f"Cannot join Ray at {address} ({error}). Check the address, and that this host is a node of the cluster."
        ) from None
    finally:
        # Ray replaces the trainer's handler, which may be there to save a checkpoint.
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def start_local() -> tuple["subprocess.Popen[str]", str]:
    """A Ray on loopback, and its address. In a session of its own, its signals and settings stay out of ours."""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_REDIS_ADDRESS"} | LOCAL_SETTINGS
    environment.setdefault("RAY_free_objects_period_milliseconds", "0")  # Or a second's worth of batches piles up.
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            text=True,
            start_new_session=True,
        )
        atexit.register(_stop_local, process, os.getpid())
        for line in process.stdout or ():
            if line.startswith("address "):
                return process, line.split()[1]
        errors.seek(0)
        raise WorkerError(f"A local Ray cannot start:\n{errors.read()[-2000:]}")


def _stop_local(process: "subprocess.Popen[str]", owner: int) -> None:
    if os.getpid() == owner and process.poll() is None:
        if "ray" in sys.modules:  # A client that outlives its cluster aborts.
            sys.modules["ray"].shutdown()
        process.terminate()  # Forked children may still hold its input open.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)


def _serve() -> None:
    import ray

    # Even with the dashboard and usage reports off, Ray starts the dashboard's server, which asks three clouds'
    # metadata services where it runs. No option prevents that. Counting TPUs leads to such a request as well.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init("local", num_cpus=0, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, log_to_driver=False)
    print("address", ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve()
