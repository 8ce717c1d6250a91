/* Does nothing but page faults, on 64 MB at a time, and prints the nanoseconds of its median fault. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 64 << 20, PAGE = 4096 };

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 1;
    double *nanos = calloc(rounds, sizeof *nanos);
    if (!nanos) return 1;
    for (int round = 0; round < rounds; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        volatile char *block = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise((void *)block, BYTES, MADV_NOHUGEPAGE);
        for (int at = 0; at < BYTES; at += PAGE) block[at] = 1;
        munmap((void *)block, BYTES);
        clock_gettime(CLOCK_MONOTONIC, &end);
        nanos[round] = ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / (BYTES / PAGE);
    }
    qsort(nanos, rounds, sizeof *nanos, ascending);
    printf("%f\n", nanos[rounds / 2]);
    free(nanos);
    return 0;
}
