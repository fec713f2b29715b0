"""A program that runs every training of test_trainers.py, and records the ids that each was given.

The libraries take long to import, so it imports them once and forks: one lone rank, then a pair on gloo over loopback.
"""

import gc
import json
import logging
import multiprocessing
import os
import sys
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo", OMP_NUM_THREADS="1")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", CUDA_VISIBLE_DEVICES="")
# Nothing listens there, since the groups use file stores. Without a port, Lightning would bind one to find it free.
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")

import accelerate_trainings
import lightning_trainings
import torch.distributed as dist
import transformers_trainings
from training_data import Recorder

SCENARIOS = [*lightning_trainings.SCENARIOS, *transformers_trainings.SCENARIOS, *accelerate_trainings.SCENARIOS]


def run_rank(folder, rank, ranks, scenarios):
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
        store = dist.FileStore(str(folder / "store"), ranks)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=100))
    results = {}
    for scenario in scenarios:
        try:
            scenario(Recorder(results, folder / scenario.__name__, ranks))
        except Exception:
            traceback.print_exc()
    (folder / f"{rank}.json").write_text(json.dumps(results))


def run_ranks(folder, ranks, scenarios):
    folder.mkdir()
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run_rank, args=(folder, rank, ranks, scenarios)) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    gc.freeze()  # The trainers collect garbage often, which would take most of the time.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    home = Path(sys.argv[1])
    run_ranks(home / "launched", 1, [lightning_trainings.forked_ranks])
    for count in (1, 2):
        run_ranks(home / str(count), count, SCENARIOS)
