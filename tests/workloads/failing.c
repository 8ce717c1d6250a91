/* The last rank holds far more than the others, and then fails as its argument says. */
#include "truth.h"
#include <mpi.h>
#include <signal.h>
#include <string.h>

static char *volatile held;

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) {
        held = malloc(200 << 20);
        memset(held, 1, 200 << 20); /* LINE held */
        BURN_FOR(0.4) /* LINE last */
        if (!strcmp(argv[1], "exit")) exit(3);
        if (strcmp(argv[1], "never")) raise(atoi(argv[1]));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
