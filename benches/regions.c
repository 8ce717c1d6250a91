/* A hybrid job with hundreds of call paths in each of two parallel regions, and uneven ranks.
 * Usage: regions SECONDS */
#include "../tests/workloads/truth.h"
#include <mpi.h>

static volatile int returns;

static NOINLINE void descend(int depth, unsigned way) {
    if (depth == 0) {
        BURN(20000);
    } else if (way & 1) {
        descend(depth - 1, way >> 1), returns++;
    } else {
        descend(depth - 1, way >> 1), returns += depth;
    }
}

static NOINLINE void sweep(int cells) {
#pragma omp parallel for
    for (int cell = 0; cell < cells; cell++) descend(7, cell * 37u);
}

int main(int argc, char **argv) {
    int rank, provided, is_done = argc < 2;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (double start = wall_now(); !is_done;) {
        sweep(2000);
        sweep(1000 + 500 * (rank % 2));
        is_done = wall_now() - start > atof(argv[1]);
        MPI_Allreduce(MPI_IN_PLACE, &is_done, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
