"""Prints the percentage of its time that this process has lost to anything else.

It reads the clock over and over under 20 different functions, and adds up the gaps.
"""

import sys
import time

DEPTH = 20
# In nanoseconds. A turn of the loop takes a twentieth of this.
LONGEST_TURN = 2000


def measure(seconds: float) -> float:
    clock = time.perf_counter_ns
    start = before = clock()
    end, lost = start + seconds * 1e9, 0
    while before < end:
        now = clock()
        if now - before > LONGEST_TURN:
            lost += now - before
        before = now
    return 100 * lost / (before - start)


def main() -> None:
    callee = "measure"
    for level in range(DEPTH):
        exec(f"def level{level}(seconds): return {callee}(seconds)", globals())
        callee = f"level{level}"
    # One write keeps the lines of two ranks apart.
    sys.stdout.write(f"lost {globals()[callee](float(sys.argv[1]))}\n")


main()
