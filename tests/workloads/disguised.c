/* Rank 0 waits for rank 1 in a way that does not look like waiting, or for a cause that gives no samples.
 * Usage: disguised file|poll|send|faults|none */
#include "truth.h"
#include <mpi.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STEPS 20
#define UNIT 0.015
#define BYTES (8 << 20)

static char message[BYTES];

NOINLINE void common(void) { BURN_WALL(UNIT); }
NOINLINE void extra(void) { BURN_WALL(3 * UNIT); /* LINE extra */ }

NOINLINE void touch_new_pages(void) {
    for (double until = wall_now() + 3 * UNIT; wall_now() < until;) {
        volatile char *pages = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < BYTES; at += 4096) pages[at] = 1; /* LINE touch */
        munmap((void *)pages, BYTES);
    }
}

NOINLINE void poll_for_message(void) {
    for (int has_come = 0; !has_come; usleep(300)) {
        MPI_Iprobe(1, 0, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
    }
    MPI_Recv(message, 1, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* This ends in a tail call. */
NOINLINE void finish(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    int rank;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#define IS(name) (strcmp(argv[1], name) == 0)
    if (IS("file")) MPI_File_open(MPI_COMM_WORLD, "shared.bin", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    double waited = 0;
    for (int step = 0; step < STEPS; step++) {
        common();
        if (rank == 1 && IS("faults")) touch_new_pages();
        else if (rank == 1 && !IS("none")) extra();
        double start = wall_now();
        if (IS("file")) {
            MPI_File_set_view(file, 128 * step, MPI_CHAR, MPI_CHAR, "native", MPI_INFO_NULL);
            MPI_File_write_at_all(file, 64 * rank, message, 64, MPI_CHAR, MPI_STATUS_IGNORE);
        }
        if (IS("poll") && rank == 0) poll_for_message();
        if (IS("poll") && rank == 1) MPI_Send(message, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        if (IS("send") && rank == 0) MPI_Ssend(message, 1, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
        if (IS("send") && rank == 1) MPI_Recv(message, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (IS("faults")) MPI_Barrier(MPI_COMM_WORLD);
        waited += wall_now() - start;
    }
    printf("truth waited%d %.4f\n", rank, waited);
    if (IS("file")) MPI_File_close(&file);
    finish();
    return 0;
}
