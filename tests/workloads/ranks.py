"""A job of mpi4py, NumPy and Numba with one known fault.

Usage: ranks.py late|poll|pickle|buffer|arrays|numba
"""

import sys
import time

import numpy
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
STEPS = 20


def extra():
    until = time.perf_counter() + 0.06
    while time.perf_counter() < until:
        total = 0
        for number in range(20000):
            total += number * number  # LINE extra


def late():
    waited = 0
    for _ in range(STEPS):
        if WORLD.rank == 1:
            extra()
        start = time.perf_counter()
        WORLD.Barrier()  # LINE barrier
        waited += time.perf_counter() - start
    print(f"truth waited{WORLD.rank} {waited:.4f}")


def poll():
    for _ in range(STEPS):
        if WORLD.rank == 1:
            extra()
            WORLD.send(0, 0)
            continue
        while not WORLD.Iprobe():
            time.sleep(0.002)
        WORLD.recv()


def pickle():
    values = [float(number) for number in range(200000)]
    for _ in range(5 * STEPS):
        WORLD.sendrecv(values, 1 - WORLD.rank)  # LINE pickle


def buffer():
    values, sums = numpy.ones(1), numpy.ones(1)
    for _ in range(300000):
        WORLD.Allreduce(values, sums)


def arrays():
    values, matrix = numpy.arange(1.0, 300), numpy.ones((24, 24))
    until = time.thread_time() + 3
    while time.thread_time() < until:
        for _ in range(100):
            numpy.hypot(values, values)  # LINE hypot
            numpy.matmul(matrix, matrix)  # LINE gemm
            numpy.fmod(values, 0.37)  # LINE fmod


def sends():
    import numpy
    from mpi4py import MPI

    world, values = MPI.COMM_WORLD, numpy.zeros(300)
    for _ in range(50):
        if world.rank == 0:
            world.Send(values, 1)  # LINE send
        else:
            world.Recv(values, 0)
        time.sleep(0.002)


def numba():
    from numba import njit

    @njit(debug=True, boundscheck=False)
    def with_lines(steps):
        total = 0.0
        for step in range(steps):
            total += 1.0 / (1.0 + step)  # LINE numba
        return total

    @njit
    def without_lines(steps):
        total = 0.0
        for step in range(steps):
            total += 2.0 / (1.0 + step)
        return total

    for function in (with_lines, without_lines):
        function(1)
        start = time.thread_time()
        while time.thread_time() < start + 1:
            function(10000000)
        print(f"truth {function.__name__} {time.thread_time() - start:.4f}")


globals()[sys.argv[1]]()
