/* Functions with several tail calls, of which only one is taken. */
#include "truth.h"
#include <string.h>

static volatile int has_failed, kind = 2;
static volatile size_t size = 1 << 20;
static char from[1 << 20], to[1 << 20];

NOINLINE void kernel(double seconds) { BURN_FOR(seconds) }
static void (*volatile chosen)(double) = kernel;
static void *(*volatile copier)(void *, const void *, size_t) = memcpy;

NOINLINE void dispatch(double seconds) {
    if (has_failed) kernel(2 * seconds); /* LINE never */
    else chosen(seconds);
}

NOINLINE void copy(void) {
    if (has_failed) puts("failed");
    else memcpy(to, from, size); /* LINE copy */
}

NOINLINE void copy_by_pointer(void) {
    if (has_failed) puts("failed");
    else copier(to, from, size);
}

/* The jump of a switch is computed too, but does not leave the function. */
NOINLINE void choose(double seconds) {
    copy();
    switch (kind) {
    case 0: size = 1; break;
    case 1: has_failed = 1; break;
    case 2: kernel(seconds); break; /* LINE case */
    case 3: size = 3; break;
    case 4: kind = 4; break;
    case 5: has_failed = 5; break;
    }
}

int main(void) {
    Laps direct = {0, 0}, pointer = {0, 0};
    dispatch(size * 2e-7);
    choose(size * 1e-7);
    REPEAT_FOR(direct, 0.1) copy();
    REPEAT_FOR(pointer, 0.1) copy_by_pointer();
    return to[0];
}
