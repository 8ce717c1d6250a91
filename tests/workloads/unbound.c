/* Under LD_BIND_NOT=1 the loader binds every call anew, so most samples land in it. The only chain
 * is main > repeat > measure.
 * Usage: unbound SECONDS */
#include <gnu/libc-version.h>

#include "truth.h"

static volatile size_t total;

/* The callee does next to nothing, and its long name takes time to look up. */
NOINLINE size_t measure(void) { return (size_t)gnu_get_libc_version() + 1; }

NOINLINE void repeat(void) {
    for (int i = 0; i < 1000; i++) total += measure();
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    while (cpu_now() < atof(argv[1])) repeat();
}
