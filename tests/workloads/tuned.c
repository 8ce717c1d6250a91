/* A job with work that the ranks share, work that each repeats, and a part whose cost is SLOWER.
 * Usage: tuned SLOWER */
#include "truth.h"
#include <mpi.h>

NOINLINE void shared(double seconds) {
    BURN_FOR(seconds); /* LINE shared */
}

NOINLINE void replicated(void) {
    BURN_FOR(0.3); /* LINE replicated */
}

NOINLINE void changed(double seconds) {
    BURN_FOR(seconds); /* LINE changed */
}

int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    shared(0.8 / size);
    replicated();
    changed(0.2 * atof(argv[1]) / size);
    MPI_Finalize();
}
