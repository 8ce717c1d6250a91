/* The program of the build matrix: two callers share a leaf 3:1, and the leaf has an inlined part.
 * Usage: shares [SECONDS] */
#include "truth.h"

static inline __attribute__((always_inline)) void inlined(unsigned long steps) {
    BURN(steps); /* LINE inlined */
}

static volatile int returns;

static NOINLINE void leaf(unsigned long steps) {
    inlined(steps); /* LINE leaf */
}

NOINLINE void major(unsigned long steps) {
    leaf(3 * steps); /* LINE major */
    returns += 1;
}

NOINLINE void minor(unsigned long steps) {
    leaf(steps);
    returns += 2;
}

int main(int argc, char **argv) {
    double limit = argc > 1 ? atof(argv[1]) : 0.4;
    Laps in_major = {0}, in_minor = {0};
    while (in_major.sum + in_minor.sum < limit) {
        double start = cpu_now();
        major(8000000); /* LINE calls_major */
        double middle = end_lap(&in_major, start);
        minor(8000000);
        end_lap(&in_minor, middle);
    }
    printf("truth major %.4f\ntruth minor %.4f\n", in_major.sum, in_minor.sum);
}
