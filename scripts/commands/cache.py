"""List feedline's caches on disk with their size and last use, or remove them."""

import argparse
import time
from pathlib import Path

from ...readers.decorators.cache import inventory
from ...readers.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="only this path of a cache step")
    parser.add_argument("--kind", choices=["samples", "offsets", "remote", "arrays"], help="only this kind")
    parser.add_argument("--unused-for", type=float, metavar="DAYS", help="only those not used for this many days")
    parser.add_argument("--remove", action="store_true", help="remove the caches that would be listed")


def run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    require(options.unused_for is None or options.unused_for >= 0, "--unused-for must be 0 days or more.")
    folders = [folder.expanduser() for folder in options.folders]
    for folder in folders:
        require(folder.is_dir(), f"{folder} is no folder. Name the path of a cache step, or nothing for all caches.")
    caches = [
        found
        for found in (inventory.in_folders(folders) if folders else inventory.everywhere())
        if options.kind in (None, found.kind)
        and (options.unused_for is None or time.time() - found.last_use >= options.unused_for * 86400)
    ]
    if not caches:
        print("No caches found.")
        return
    print(f"{'KIND':8} {'SIZE':>8}  {'LAST USE':16}  PATH")
    for found in sorted(caches, key=lambda found: found.last_use):
        if options.remove:
            inventory.remove(found)
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(found.last_use))
        print(f"{found.kind:8} {tqdm.format_sizeof(found.size, 'B'):>8}  {used}  {found.path}")
    total = tqdm.format_sizeof(sum(found.size for found in caches), "B")
    print(f"Removed {total}." if options.remove else f"{total} in all. Add --remove to remove them.")
