"""Worker processes on Windows. `system` describes the interface.

They are not started by `multiprocessing`, whose children run the main script again.
"""

import contextlib
import ctypes
import functools
import marshal
import os
import pickle
import signal
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

assert sys.platform == "win32"  # Type checkers on other systems stop here.
# ruff: noqa: E402

import _winapi
from ctypes import wintypes
from multiprocessing.connection import PipeConnection, wait
from multiprocessing.reduction import duplicate

from .windows_link import Link, pipe_to

#: It imports nothing from a file before it has the parent's path, and leaves `__main__` empty for the script's names.
_PROGRAM = (
    "exec('import marshal, sys; sys.path[:], sys.argv[:], rest = marshal.loads(sys.stdin.buffer.read()); "
    f"from {__name__} import _run; _run(*rest)', {{}})"
)
#: Windows waits for 64 objects at most, and Python needs some of them.
_MOST_WAITED_FOR = 60
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = wintypes.HANDLE


def can_start_workers() -> bool:
    """In a frozen or embedding program, `sys.executable` is that program."""
    return not getattr(sys, "frozen", False) and os.path.basename(sys.executable or "").lower().startswith("python")


class Child:
    def __init__(self, start_method: str, target: Callable[[Link, Any], None], argument: Any) -> None:
        # A venv's python.exe only launches the real one, whose handle is needed here.
        python = getattr(sys, "_base_executable", sys.executable)
        in_venv = os.path.normcase(python) != os.path.normcase(sys.executable)
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        self._process: Any = subprocess.Popen(
            [python, *flags, "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            env={**os.environ, "__PYVENV_LAUNCHER__": sys.executable} if in_venv else None,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # Ctrl-C does not reach it.
        )
        self.pid, handle = self._process.pid, int(self._process._handle)
        # If this fails, the worker still ends when it next finds its pipe closed.
        _kernel.AssignProcessToJobObject(_job(), wintypes.HANDLE(handle))
        (near, far), (near_stacks, far_stacks) = pipe_to(handle), pipe_to(handle)
        self.link, self._stacks = Link(near, handle), PipeConnection(near_stacks)
        with contextlib.suppress(OSError), self._process.stdin as start:  # `Watch` reports a death.
            rest = far, far_stacks, duplicate(_winapi.GetCurrentProcess(), handle), pickle.dumps((target, argument))
            start.write(marshal.dumps((list(map(str, sys.path)), list(map(str, sys.argv)), rest)))

    def stack(self) -> str:
        """Where it is right now. Nothing while it holds the GIL: Windows has no signal to interrupt it with."""
        with contextlib.suppress(EOFError, OSError):
            while self._stacks.poll():  # An answer that came too late.
                self._stacks.recv_bytes()
            self._stacks.send_bytes(b"?")
            if self._stacks.poll(1):
                return str(self._stacks.recv())
        return ""

    def kill(self) -> None:
        with contextlib.suppress(PermissionError):  # It is ending already.
            self._process.kill()

    def wait(self, seconds: float) -> None:
        _winapi.WaitForSingleObject(int(self._process._handle), int(1000 * seconds))

    def stop(self) -> str:
        """End the process, whatever it is doing. Returns how it ended."""
        self.kill()
        self.wait(5)  # Only a process that hangs in the kernel takes longer, and that must not hang us.
        code = self._process.poll()
        self.link.close()
        self._stacks.close()
        return f"exit code 0x{code:X}" if code and code >> 16 else f"exit code {code}"


class Watch:
    """Nobody else inherits a worker's pipe, so its end shows there."""

    def __init__(self, children: Sequence[Child]) -> None:
        self._numbers: dict[Any, int] = {child.link.connection: number for number, child in enumerate(children)}
        pipes = list(self._numbers)
        self._groups = [pipes[first : first + _MOST_WAITED_FOR] for first in range(0, len(pipes), _MOST_WAITED_FOR)]

    def wait(self, milliseconds: int) -> tuple[list[int], list[int]]:
        seconds = (milliseconds if len(self._groups) == 1 else min(milliseconds, 1)) / 1000
        return [self._numbers[pipe] for group in self._groups for pipe in wait(group, seconds)], []


@functools.cache
def _job() -> wintypes.HANDLE:
    """Its one handle closes when this process ends, however that happens. Windows then ends all processes in it."""
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    limits = struct.pack("qqI" + "PPIPII" + "6Q4P", 0, 0, _KILL_ON_JOB_CLOSE, *[0] * 16)
    if not job or not _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits)):
        raise ctypes.WinError(ctypes.get_last_error())
    return job


def _run(pipe: int, stacks: int, parent: int, work: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_tell_stacks, args=(PipeConnection(stacks),), daemon=True).start()
    target, argument = pickle.loads(work)
    target(Link(pipe, parent), argument)


def _tell_stacks(connection: PipeConnection) -> None:
    with contextlib.suppress(EOFError, OSError):
        while connection.recv_bytes():
            frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
            lines = [f'  File "{f.f_code.co_filename}", line {line} in {f.f_code.co_name}' for f, line in frames]
            connection.send("\n".join(["Stack (most recent call first):", *lines[:100]]))
