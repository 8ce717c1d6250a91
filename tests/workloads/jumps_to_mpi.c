/* Rank 0 waits in a function that only jumps to MPI. */
#include "truth.h"
#include <mpi.h>

static volatile int has_failed;

NOINLINE void meet(void) {
    if (has_failed) MPI_Abort(MPI_COMM_WORLD, 1);
    else MPI_Barrier(MPI_COMM_WORLD); /* LINE meet */
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank) BURN_WALL(0.5)
    double start = wall_now();
    meet();
    if (!rank) printf("truth waited %.4f\n", wall_now() - start);
    return MPI_Finalize();
}
