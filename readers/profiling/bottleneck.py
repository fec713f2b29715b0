"""Names what holds a reader back, and what to try."""

from collections.abc import Mapping

from .. import rules
from ..base import ReaderBase
from ..engine import walk
from ..host.cores import fair_share_of_cores
from ..transforms.image import DecodeImage
from .recording import Cost

#: A consumer that waits less than this share of its time has little to gain.
_NEGLIGIBLE_WAIT = 0.05
#: If the steps explain less than this share of the waiting, the time goes between them.
_EXPLAINED = 0.4


def verdict(chain: ReaderBase, costs: Mapping[ReaderBase, Cost], seconds: float, waited: float) -> tuple[str, str]:
    """The bottleneck's name, and a sentence or two about it."""
    if not costs or seconds <= 0:
        return "", "Too few batches were read to tell the bottleneck. Read more of them."
    if waited < _NEGLIGIBLE_WAIT * seconds:
        return "consumer", (
            f"The bottleneck is the consumer: it waited for data only {waited / seconds:.1%} of the time, "
            "so a faster reader would not help."
        )
    workers = sum(getattr(step, "num_workers", 0) for step in walk(chain) if step.traits.reads_ahead)
    in_caller = {step: cost.in_caller for step, cost in costs.items()}
    in_a_worker = {step: cost.in_workers / max(workers, 1) for step, cost in costs.items()}
    slower = max(in_caller, in_a_worker, key=lambda side: sum(side.values()))
    busy = sum(slower.values())
    if workers and busy < _EXPLAINED * waited:
        return "multiprocess", (
            "The bottleneck is multiprocess: handing results over takes longer than making them. "
            "Try larger batches, arrays in place of Python objects, or num_workers: 0."
        )
    step = max(slower, key=slower.__getitem__)
    place = "the workers'" if slower is in_a_worker else "the calling process's"
    ideas = _ideas(chain, step, workers, slower is in_a_worker)
    return step.step_name, (
        f"The bottleneck is {step.step_name}: it takes {slower[step] / busy:.0%} of {place} time, and the consumer "
        f"waited for data {waited / seconds:.0%} of its own. Try to {'; or '.join(ideas)}."
    )


def _ideas(chain: ReaderBase, step: ReaderBase, workers: int, in_workers: bool) -> list[str]:
    ideas = []
    if not workers:
        ideas.append("read in workers (set num_workers)")
    elif not in_workers:
        ideas.append(_into_workers(step))
    elif workers < (cores := fair_share_of_cores()):
        ideas.append(f"raise num_workers, since {cores} cores are there")
    if isinstance(step, DecodeImage) and step.min_size is None:
        ideas.append("set its min_size, if the images are shrunk later")
    certain = all(earlier.traits.chance == "none" for earlier in walk(step))
    if certain and not rules.why_not_cacheable(step) and not any(other.traits.stores for other in walk(chain)):
        ideas.append("put a cache step after it")
    return ideas or ["make that step cheaper", "use more machines, with backend: ray"]


def _into_workers(step: ReaderBase) -> str:
    if not step.upstream and not step.indexed:
        return "give it an index (uncompressed files, or __len__ and read), or move work from records to parse"
    if step.traits.rows == "batches":
        return "drop no samples before it (on_error: replace), so that workers build whole batches"
    return "put it before multiprocess"
