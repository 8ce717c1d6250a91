/* A large frame is called directly and seldom. The rest of the time, another function is called by
 * pointer at the same depth, and that caller never leads to the large frame.
 * Usage: strays LARGE_STEPS SMALL_STEPS */
#include "truth.h"

static volatile int returns;

NOINLINE void large(unsigned long steps) {
    volatile char work[200000];
    work[0] = 1;
    BURN(steps);
    returns += work[0];
}

NOINLINE void small(unsigned long steps) { BURN(steps); }
static void (*volatile pointer)(unsigned long) = small;

NOINLINE void true_caller(unsigned long steps) { large(steps), returns += 1; }
NOINLINE void other_caller(unsigned long steps) { pointer(steps), returns += 2; }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    unsigned long large_steps = strtoul(argv[1], NULL, 10), small_steps = strtoul(argv[2], NULL, 10);
    while (cpu_now() < 2) {
        true_caller(large_steps);
        other_caller(small_steps);
    }
}
