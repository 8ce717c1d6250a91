/* Two ranks with one planted reason to wait. All work is timed by the wall clock, so a noisy machine
 * adds no imbalance of its own.
 * Usage: late balanced|sender|collective|early|rotating|exchange|messages|copies|output|dump|coordinator */
#include "truth.h"
#include <fcntl.h>
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define STEPS 40
#define UNIT 0.01
#define BYTES (32 << 20)

static char outgoing[BYTES], incoming[BYTES];
char scratch[256 << 10];

NOINLINE void common(void) { BURN_WALL(UNIT); /* LINE common */ }
NOINLINE void extra(void) { BURN_WALL(2 * UNIT); /* LINE extra */ }

NOINLINE void print_all(FILE *file) {
    for (double until = wall_now() + 2 * UNIT; wall_now() < until; rewind(file))
        for (int i = 0; i < 2000; i++) fprintf(file, "%.9f\n", i / 7.0); /* LINE output */
}

NOINLINE int dump(int file) {
    int failures = 0;
    for (double until = wall_now() + 4 * UNIT; wall_now() < until;)
        failures += pwrite(file, outgoing, BYTES, 0) != BYTES; /* LINE dump */
    return failures;
}

/* The kernel copies each of these in much less than a sampling period. The work between them
 * calls libc, which leaves return addresses on the stack. Returns the seconds of that work. */
NOINLINE double messages(int other, int copies) {
    double worked = 0;
    for (int i = 0; i < 128; i++) {
        double start = wall_now();
        while (copies && wall_now() < start + UNIT / 100) memset(scratch, i, copies);
        if (!copies) BURN_WALL(UNIT / 100);
        worked += wall_now() - start;
        char *out = outgoing + (i % 32 << 20), *in = incoming + (i % 32 << 20);
        MPI_Sendrecv(out, 1 << 20, MPI_CHAR, other, 0, in, 1 << 20, MPI_CHAR, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return worked;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The waiting of every other step, had each been like the median: without the machine's stalls. */
static double undisturbed(double *waits) {
    qsort(waits, STEPS / 2, sizeof *waits, ascending);
    return STEPS / 2 * waits[STEPS / 4];
}

int main(int argc, char **argv) {
    int rank, token = 0, failures = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *fault = argv[1];
#define IS(name) (strcmp(fault, name) == 0)
    FILE *file = rank == 0 ? tmpfile() : NULL;
    double before_filling = wall_now();
    if (IS("exchange") || IS("messages") || IS("copies") || IS("dump")) memset(outgoing, 1, BYTES), memset(incoming, 1, BYTES);
    printf("truth filled%d %.4f\n", rank, wall_now() - before_filling);
    double waited = 0, worked = 0, waits[2][STEPS / 2]; /* Ranks can wait in turn. */
    for (int step = 0; step < STEPS; step++) {
        if (IS("early") && rank == 1) extra();
        if (IS("messages") || IS("copies")) worked += messages(1 - rank, IS("copies") ? sizeof scratch : 0);
        else if (!IS("coordinator") || rank == 1) common();
        if (IS("balanced") || IS("early") || IS("coordinator")) for (int i = 0; i < 2 * (rank || !IS("coordinator")); i++) common();
        if ((IS("sender") || IS("collective")) && rank == 1) extra();
        if (IS("rotating") && rank == step % 2) extra();
        if (IS("output") && rank == 0) print_all(file);
        if (IS("dump") && rank == 0) failures += dump(fileno(file));
        double start = wall_now();
        if (IS("sender") && rank == 1) MPI_Ssend(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        else if (IS("sender")) MPI_Recv(&token, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else if (!IS("exchange")) MPI_Barrier(MPI_COMM_WORLD);
        else for (int i = 0; i < 4; i++)
            MPI_Sendrecv(outgoing, BYTES, MPI_CHAR, 1 - rank, 0, incoming, BYTES, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        waited += waits[step % 2][step / 2] = wall_now() - start;
    }
    printf("truth waited%d %.4f\ntruth worked%d %.4f\n", rank, waited, rank, worked);
    printf("truth undisturbed%d %.4f\n", rank, undisturbed(waits[0]) + undisturbed(waits[1]));
    MPI_Finalize();
    return failures;
}
