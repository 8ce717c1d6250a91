/* Enters the kernel in two ways that give no samples, in turn with some computing. */
#include "truth.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define STEPS 12
#define UNIT 0.04
#define BYTES (64 << 20)

static char record[256];

NOINLINE void compute(void) { BURN_FOR(UNIT); }

NOINLINE int write_records(int file) {
    int failures = 0;
    for (double until = cpu_now() + UNIT; cpu_now() < until; lseek(file, 0, SEEK_SET))
        for (int i = 0; i < 2000; i++)
            failures += write(file, record, sizeof record) < 0; /* LINE write */
    return failures;
}

NOINLINE void touch(volatile char *pages) {
    for (int at = 0; at < BYTES; at += 4096) pages[at] = 1; /* LINE touch */
}

int main(void) {
    int file = open("records.bin", O_CREAT | O_WRONLY, 0644), failures = 0;
    double writing = 0, touching = 0;
    for (int step = 0; step < STEPS; step++) {
        compute();
        double start = cpu_now();
        failures += write_records(file);
        writing += cpu_now() - start;
        compute();
        char *pages = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        start = cpu_now();
        touch(pages);
        touching += cpu_now() - start;
        munmap(pages, BYTES);
    }
    printf("truth write %.4f\ntruth touch %.4f\n", writing, touching);
    return failures;
}
