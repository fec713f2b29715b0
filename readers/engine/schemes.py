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
#: `shuffle` after `prefetch` or `multiprocess` is refused where it would mix only neighbours of indexed data.
WHOLE_SHUFFLES = 2
#: Over blocks, `on_error: replace` first draws from the rows nearby, which are decoded already.
NEARBY_SUBSTITUTES = 2
#: PaddleOCR's trainings have their lines in a random order even with `shuffle: false`.
LINES_SHUFFLED_ONCE = 2
#: `mix` uses a reader up before it repeats any of it, across passes and epochs.
MIX_USES_UP = 2
#: After an endless source that is not shuffled anew as a whole, each epoch of `take` goes on where the last ended.
TAKE_GOES_ON = 2
#: `shuffle` after `pack` or `bucket` works block by block, so that resuming reads one block.
POOLED_ROWS_SHUFFLE_IN_BLOCKS = 2
#: `tokenize` gives an answer no leading space of its own.
ANSWER_FOLLOWS_PROMPT = 2
#: `torch_dataset` converts the Pillow image in `image` to one colour mode.
PICTURES_IN_ONE_COLOUR = 2
#: From this scheme on, a window holds many more blocks if they are small.
WIDE_WINDOWS = 2
