"""Mends that change a stream apply from a scheme on. A run keeps the scheme of the state that it has loaded.

Code asks `epoch.scheme >= MEND`. Draws and fingerprints are fixed within a scheme that has been released.
"""

SCHEME = 2

#: Ranks draw apart after a file reader's `shard_by`, and after a StreamDecorator.
RANKS_DRAW_APART = 2
#: Steps draw apart even if their classes have one name, or they have one `salt`.
STEPS_DRAW_APART = 2
#: Each pass of `repeat` has its own order of planned batches.
PASSES_PLAN_APART = 2
