/* Overhead seen from inside: each rank reads the clock in a loop, 20 frames deep, and
 * adds up the gaps. Run one rank per core, with and without a profiler, and subtract.
 * Prints the percentage of the time that was in gaps. Usage: stolen [SECONDS [BYTES]]
 * With BYTES, a work array of that size lies between those frames and the loop. */
#include "../tests/workloads/truth.h"
#include <mpi.h>
#include <string.h>

NOINLINE double watch(double limit) {
    double start = wall_now(), last = start, stolen = 0;
    while (last - start < limit) {
        BURN(200);
        double now = wall_now();
        if (now - last > 2e-6) stolen += now - last;
        last = now;
    }
    return stolen / (last - start);
}

static long array_bytes;

NOINLINE double with_array(double limit) {
    char work[array_bytes];
    __asm__ volatile("" : : "r"(memset(work, 1, array_bytes)) : "memory");
    return watch(limit) * work[0];
}

NOINLINE double descend(int depth, double limit) {
    volatile double pad[24];
    pad[0] = depth ? descend(depth - 1, limit) : array_bytes ? with_array(limit) : watch(limit);
    return pad[0];
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    array_bytes = argc > 2 ? atol(argv[2]) : 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double share = descend(20, argc > 1 ? atof(argv[1]) : 2), sum;
    MPI_Reduce(&share, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%.4f\n", 100 * sum / size);
    MPI_Finalize();
}
