/* Computes in brief pieces, each followed by a call at which the scheduler may take the CPU away.
 * Usage: timers clock|yield STEPS SECONDS */
#include "truth.h"
#include <sched.h>

NOINLINE void compute(long steps) { BURN(steps); }

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    for (double until = wall_now() + atof(argv[3]); wall_now() < until;) {
        compute(atol(argv[2]));
        if (argv[1][0] == 'c') cpu_now();
        else sched_yield();
    }
    return 0;
}
