"""All that differs between Linux, macOS and Windows. The rest of feedline uses only the names below.

Files
    open_descriptor(path, writable)        A binary descriptor. A writable file is created if it is missing
    read_at(descriptor, length, start)     Safe between threads, and it leaves the file's position alone
    write_at(descriptor, parts, start)     The same for writing. Returns the number of bytes written
    locked(descriptor, wait)               Keeps other processes out of a `with` block, and ends with its holder.
                                           Unless it may wait, it raises BlockingIOError while another has it
    scratch_file(owner)                    A file that grows, in memory if possible, and a path for other processes
    shell_quoted(path)                     For a command that users are told to type

Workers
    SharedMemory(size)                     `map()` it, and `close()` it. It ends with its last handle or mapping
    map_by_name(name, access)              The memory of another process's `map_with_name()`, while that mapping lasts
    MEMORY_HAS_NAMES                       False on macOS
    Child(start_method, target, argument)  A process that runs `target(link, argument)`. It ignores Ctrl-C, ends with
                                           its parent, and has `link`, `pid`, `stack()`, `kill()`, `wait()`, `stop()`
    Link                                   `send` and `receive` whole, short messages, with shared memory attached
    Watch(children).wait(milliseconds)     Which children have a message, and which others have ended
    CAN_FORK                               False on Windows, whose one kind of worker never runs the main script
    can_start_workers()                    False in a program that has no interpreter to start
"""

import sys

if sys.platform == "win32":
    from .windows_files import locked, open_descriptor, read_at, scratch_file, shell_quoted, write_at
    from .windows_link import MEMORY_HAS_NAMES, Link, SharedMemory, map_by_name
    from .windows_process import Child, Watch, can_start_workers
else:
    from .posix_files import locked, open_descriptor, read_at, scratch_file, shell_quoted, write_at
    from .posix_link import MEMORY_HAS_NAMES, Link, SharedMemory, map_by_name
    from .posix_process import Child, Watch, can_start_workers

CAN_FORK = sys.platform != "win32"

__all__ = [
    "CAN_FORK",
    "MEMORY_HAS_NAMES",
    "Child",
    "Link",
    "SharedMemory",
    "Watch",
    "can_start_workers",
    "locked",
    "map_by_name",
    "open_descriptor",
    "read_at",
    "scratch_file",
    "shell_quoted",
    "write_at",
]
