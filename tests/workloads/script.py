"""Python in the ways that a profiler can get wrong. It prints its own timings.

Usage: script.py lines|calls|recycled|children|threads|sleeps
"""

import asyncio
import ctypes
import multiprocessing
import sys
import threading
import time

UNIT = 0.25


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        total = 0
        for number in range(20000):
            total += number * number  # LINE burn


def timed(name, function, *arguments):
    start = time.thread_time()
    function(*arguments)
    print(f"truth {name} {time.thread_time() - start:.4f}", flush=True)


class Größe:
    def __init__(self):
        burn(UNIT)  # LINE method


def 生成():
    for _ in range(4):
        burn(UNIT / 2)  # LINE generator
        yield


async def coroutine():
    await asyncio.sleep(0)
    burn(UNIT)  # LINE coroutine


def key(_):
    burn(UNIT / 4)  # LINE callback
    return 0


def recurse(depth):
    return recurse(depth - 1) if depth else burn(UNIT)  # LINE recursion


def lines():
    timed("method", Größe)
    timed("generator", list, 生成())
    timed("coroutine", asyncio.run, coroutine())
    timed("callback", lambda: sorted(range(6), key=key))
    timed("recursion", recurse, 300)


def calls():
    library = ctypes.PyDLL("./libcalled.so")
    first, second, third = library.first, library.second, library.third
    until = time.thread_time() + 8 * UNIT
    while time.thread_time() < until:
        for _ in range(100):
            first(3000)  # LINE first
            second(3000)  # LINE second
            third(3000)  # LINE third
    callback = ctypes.CFUNCTYPE(None)(lambda: burn(UNIT))
    library.call_back(callback)


def recycled():
    # The first moments of a process have no Python frames, and would be a large part of one turn.
    burn(UNIT)
    for number in range(8):
        source = "\n" * number + "burn(UNIT / 2)"
        timed(f"made{number}", exec, compile(source, f"made{number}.py", "exec"), globals())


def child(name):
    timed(name, burn, 2 * UNIT)


def children():
    for method in ["fork", "spawn"]:
        process = multiprocessing.get_context(method).Process(target=child, args=(method,))
        process.start()
        process.join()


def one():
    timed("one", burn, 4 * UNIT)


def other():
    timed("other", burn, 6 * UNIT)


def threads():
    both = [threading.Thread(target=target) for target in (one, other)]
    for thread in both:
        thread.start()
    for thread in both:
        thread.join()


def sleeps():
    time.sleep(2 * UNIT)  # LINE short
    time.sleep(4 * UNIT)  # LINE long


if __name__ == "__main__":
    globals()[sys.argv[1]]()
