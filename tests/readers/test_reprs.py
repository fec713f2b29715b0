from feedline.readers import Batch, Concat, Memory
from feedline.registry import reader_main
from support import numbers


def test_a_reader_and_its_holder_show_the_chain():
    holder = reader_main(numbers(4, "shuffle", {"batch": 2}, seed=3), "train")
    assert repr(holder.reader) == "memory > shuffle > batch"
    list(holder)
    assert repr(holder) == "<ReaderHolder, seed 3, epoch 1: memory > shuffle > batch>"
    assert repr(Batch(Concat([Memory({"x": [1]}), Memory({"x": [2]})]), 2)) == "Concat(Memory, Memory) > Batch"
