/* The tests copy this into two folders, and give PART another name in each. */
#include "truth.h"

static NOINLINE void step(double seconds) {
    BURN_FOR(seconds) /* LINE PART */
}

int PART(double seconds) { step(seconds); return 0; }
