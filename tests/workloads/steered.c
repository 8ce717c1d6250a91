/* Ranks that a test steers by making files in the working directory.
 * They compute in `first` until `next` exists, and then in `second`. The last rank has a thread in
 * `sideline`. Once `hang` exists, that rank waits in `read_input` for the others, which wait for it.
 * `stop` ends the job. */
#include "truth.h"
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static int exists(const char *name) { return access(name, F_OK) == 0; }

NOINLINE void first(void) { BURN(20000000); /* LINE first */ }
NOINLINE void second(void) { BURN(20000001); /* LINE second */ }

NOINLINE void *sideline(void *unused) {
    while (!exists("hang") && !exists("stop")) {
        BURN(2000000); /* LINE sideline */
        usleep(20000);
    }
    return unused;
}

NOINLINE void read_input(void) {
    while (!exists("stop")) usleep(200000); /* LINE input */
}

int main(int argc, char **argv) {
    int rank, size, level;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int is_last = rank == size - 1;
    if (is_last) pthread_create(&thread, NULL, sideline, NULL);
    printf("rank %d is up\n", rank);
    fflush(stdout);
    while (!exists("hang") && !exists("stop")) exists("next") ? second() : first();
    if (is_last) read_input();
    MPI_Barrier(MPI_COMM_WORLD); /* LINE barrier */
    if (is_last) pthread_join(thread, NULL);
    printf("rank %d is done\n", rank);
    MPI_Finalize();
}
