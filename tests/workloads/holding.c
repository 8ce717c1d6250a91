/* Ways of holding memory. Each mode prints the kernel's record of its peak. */
#define _GNU_SOURCE
#include "truth.h"
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MB (1L << 20)
#define TOUCH(start, bytes) for (long at = 0; at < (bytes); at += 4096) ((volatile char *)(start))[at] = 1;

static char *mapped(long bytes, int flags, int advice) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    madvise(start, bytes, advice);
    return start;
}

static char *plain(long bytes) { return mapped(bytes, MAP_PRIVATE, MADV_NOHUGEPAGE); }

NOINLINE void scratch(long bytes) {
    char *start = plain(bytes);
    TOUCH(start, bytes)
    munmap(start, bytes);
}

NOINLINE void lose(long bytes) {
    char *start = plain(bytes);
    TOUCH(start, bytes)
}

NOINLINE void nodes(long bytes) {
    for (long done = 0; done < bytes; done += 2048) {
        char *volatile node = malloc(2048 - 16);
        node[0] = 1;
    }
}

NOINLINE void huge(long bytes) {
    char *start = mapped(bytes, MAP_PRIVATE, MADV_HUGEPAGE);
    TOUCH(start, bytes)
}

NOINLINE void parallel(long bytes) {
    char *start = plain(bytes);
#pragma omp parallel for
    for (long at = 0; at < bytes; at += 4096) start[at] = 1;
}

NOINLINE void only_read(long bytes) {
    const volatile char *start = plain(bytes);
    for (long at = 0; at < bytes; at += 4096) (void)start[at];
}

/* Four processes have the same 128 MB from before the fork, and the same segment of 128 MB. */
static void share(void) {
    char *segment = mapped(128 * MB, MAP_SHARED, MADV_NORMAL);
    lose(128 * MB);
    int is_parent = 1;
    for (int child = 0; child < 3 && is_parent; child++) is_parent = fork();
    TOUCH(segment, 128 * MB)
    usleep(1500000);
    if (!is_parent) _exit(0);
    while (wait(NULL) > 0) {}
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "leak") || !strcmp(mode, "endless")) {
        for (int round = 0; round < 25 || !strcmp(mode, "endless"); round++) {
            scratch(32 * MB);
            lose(8 * MB);
            nodes(4 * MB);
        }
    } else if (!strcmp(mode, "storm")) {
        for (int round = 0; round < 100; round++) scratch(32 * MB);
    } else if (!strcmp(mode, "kinds")) {
        scratch(200 * MB);
        usleep(300000);
        mapped(100 * MB, MAP_PRIVATE | MAP_POPULATE, MADV_NORMAL);
        plain(4000 * MB);
        only_read(300 * MB);
        huge(300 * MB);
        parallel(150 * MB);
        lose(50 * MB);
        usleep(500000);
    } else if (!strcmp(mode, "past")) {
        scratch(200 * MB);
        lose(50 * MB);
        usleep(300000);
    } else {
        share();
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("truth peak %ld\n", usage.ru_maxrss << 10);
    return 0;
}
