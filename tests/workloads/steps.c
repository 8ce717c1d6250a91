/* Two ranks whose steps are far too brief to show in a timeline.
 * Usage: steps turns|exchange MICROSECONDS SECONDS
 * In each step both work for so many microseconds. Then either one of them works for as long again, or
 * they exchange data for about that long. */
#include "truth.h"
#include <mpi.h>
#include <string.h>

static char outgoing[32 << 20], incoming[sizeof outgoing];

NOINLINE void common(double seconds) { BURN_WALL(seconds); }
NOINLINE void extra(double seconds) { BURN_WALL(seconds + 1e-9); /* LINE extra */ }

static void exchange(int bytes, int other) {
    MPI_Sendrecv(outgoing, bytes, MPI_CHAR, other, 0, incoming, bytes, MPI_CHAR, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The size of an exchange that takes this long at best. */
static int bytes_in(double seconds, int other) {
    const int trial = 4 << 20;
    double best = 1;
    for (int i = 0; i < 20; i++) {
        double start = wall_now();
        exchange(trial, other);
        double took = wall_now() - start;
        if (took < best) best = took;
    }
    MPI_Bcast(&best, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return trial * seconds / best < sizeof outgoing ? trial * seconds / best : sizeof outgoing;
}

int main(int argc, char **argv) {
    int rank, goes_on = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double length = atof(argv[2]) / 1e6;
    int takes_turns = strcmp(argv[1], "turns") == 0, bytes = takes_turns ? 0 : bytes_in(length, 1 - rank);
    double until = wall_now() + atof(argv[3]), waited = 0;
    for (int step = 0; goes_on; step++) {
        common(length);
        if (takes_turns && step % 2 == rank) extra(length);
        double start = wall_now();
        if (!takes_turns) exchange(bytes, 1 - rank);
        int has_time = start < until;
        MPI_Allreduce(&has_time, &goes_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
        waited += wall_now() - start;
    }
    printf("truth waited%d %.4f\n", rank, waited);
    MPI_Finalize();
}
