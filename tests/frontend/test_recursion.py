"""Deep kernels compile under Python's default recursion limit, which is the program's own again afterwards."""

import sys
import threading

from kathpy.limits import deep_stack
from tests.support.stand_in import python, write


def test_deep_kernel_runs_and_leaves_the_limit_as_it_was(tmp_path):
    python(write(tmp_path / "deep.py", """
        import array, sys
        import kathpy, kathpy.language as tl

        @kathpy.jit
        def count(p, n):
            for i in tl.static_range(150):
                if n == i:
                    return
                tl.store(p, i)

        limit, last = sys.getrecursionlimit(), array.array("i", [0])
        assert count[(1,)](last, 140).asm["lower"] and last[0] == 139
        assert kathpy.compile(__file__, ir=True, cpu=True).text and sys.getrecursionlimit() == limit
    """))


def test_room_lasts_until_the_last_thread_leaves():
    limit, is_inside, may_leave = sys.getrecursionlimit(), threading.Event(), threading.Event()

    def stay():
        with deep_stack:
            is_inside.set()
            may_leave.wait()

    thread = threading.Thread(target=stay, daemon=True)
    with deep_stack:
        raised = sys.getrecursionlimit()
        thread.start()
        is_inside.wait()
    while_it_stays = sys.getrecursionlimit()
    may_leave.set()
    thread.join()
    assert while_it_stays == raised >= 4000 and sys.getrecursionlimit() == limit


def test_a_limit_that_the_program_sets_meanwhile_is_kept():
    limit = sys.getrecursionlimit()
    with deep_stack:
        sys.setrecursionlimit(9000)
    kept = sys.getrecursionlimit()
    sys.setrecursionlimit(limit)
    assert kept == 9000
