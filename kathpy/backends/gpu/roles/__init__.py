"""Warp specialisation: one more warp group does a program's loads, while the others multiply.

The pass `specialise` puts a queue between each such load and its dots:

    a = load p; acc = dot a, b, acc    ->    x = load p; send x; a = receive; await a; acc = dot a, b, acc; release a

Two functions are then made of that. The *producer* keeps the control flow and the `send`s, and the *consumer* all
but those. A queue is a ring of slots in shared memory, each with a signal for "full" and one for "empty". No barrier
ties the warp groups together, so the producer runs ahead across loops, and one consumer's softmax overlaps the other's
dots; the pass `take_turns` sees to that.

Where a tile is a `box` of memory, the copy engine (TMA) moves it. Otherwise the producer's threads do.
"""
