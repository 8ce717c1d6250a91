/* Heat spreading through a plate. Each MPI rank has a strip of rows, and OpenMP threads share it.
 * The heater lies in rank 0's strip and is costly to compute, so the other ranks wait for rank 0. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { ROWS = 400, COLUMNS = 1000, HEATER_ROWS = 60, STEPS = 2000 };

/* Rows 0 and ROWS + 1 are copies of the neighbours' edges. */
typedef double Strip[ROWS + 2][COLUMNS];

static void exchange_edges(Strip now, int above, int below) {
    MPI_Sendrecv(now[1], COLUMNS, MPI_DOUBLE, above, 0, now[ROWS + 1], COLUMNS, MPI_DOUBLE, below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(now[ROWS], COLUMNS, MPI_DOUBLE, below, 1, now[0], COLUMNS, MPI_DOUBLE, above, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void diffuse(Strip now, Strip next) {
#pragma omp parallel for
    for (int i = 1; i <= ROWS; i++)
        for (int j = 1; j < COLUMNS - 1; j++)
            next[i][j] = (now[i - 1][j] + now[i + 1][j] + now[i][j - 1] + now[i][j + 1]) / 4;
}

static void heat(Strip next) {
    for (int i = 1; i <= HEATER_ROWS; i++)
        for (int j = 1; j < COLUMNS - 1; j++)
            next[i][j] += exp(-next[i][j] / 100);
}

int main(int argc, char **argv) {
    static Strip strips[2];
    int rank, size, provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int below = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;
    for (int step = 0; step < STEPS; step++) {
        exchange_edges(strips[step % 2], above, below);
        diffuse(strips[step % 2], strips[1 - step % 2]);
        if (rank == 0) heat(strips[1 - step % 2]);
    }
    if (rank == 0) printf("The heater is at %.1f degrees.\n", strips[0][HEATER_ROWS / 2][COLUMNS / 2]);
    MPI_Finalize();
}
