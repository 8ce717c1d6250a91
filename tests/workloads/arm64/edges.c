/* Calls so short that most samples land in a prologue or an epilogue. The only chain is
 * main > outer > middle > inner > leaf, and `relay` leaves it by a tail call. With FAR, `inner` can
 * be linked out of a branch's reach, so that its calls pass through veneers.
 * Usage: edges SECONDS */
#include "../truth.h"

static volatile int returns;

NOINLINE int leaf(int seed) {
    volatile int scratch[8];
    scratch[0] = seed;
    return scratch[0];
}

#ifdef FAR
__attribute__((section(".far")))
#endif
NOINLINE int inner(int seed) { return leaf(seed) + seed; }

NOINLINE int relay(int seed) { return inner(seed + returns); }

NOINLINE int middle(int seed) {
    volatile char variable[16 + (seed & 16)];
    variable[0] = 1;
    return relay(seed) + variable[0];
}

NOINLINE int outer(int seed) {
    volatile char large[3000];
    large[0] = 1;
    return middle(seed) + large[0];
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    while (cpu_now() < atof(argv[1]))
        for (int i = 0; i < 20000; i++) returns = outer(i);
}
