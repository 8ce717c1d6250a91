/* Functions with the same code, of which the compiler or the linker keeps one. */
#include "truth.h"

#ifndef LINKAGE
#define LINKAGE static
#endif

LINKAGE NOINLINE long stir_salt(long steps) { /* LINE salt */
    BURN(steps)
    return steps;
}

LINKAGE NOINLINE long stir_sugar(const long steps) { /* LINE sugar */
    BURN(steps)
    return steps;
}

static volatile long steps = 1000000;

#ifdef BY_MACRO
#define SWEETEN stir_sugar
#endif

int main(void) {
    Laps salt = {0, 0}, sugar = {0, 0};
    REPEAT_FOR(salt, 0.1) steps = stir_salt(steps);
#ifdef BY_MACRO
    REPEAT_FOR(sugar, 0.3) steps = SWEETEN(steps);
#else
    REPEAT_FOR(sugar, 0.3) steps = stir_sugar(steps);
#endif
    return 0;
}
