/* A library for `changes`. NAME is its hot function, and STARTUP makes its constructor hot. */
#include "truth.h"

#ifndef NAME
#define NAME plugin_a
#endif

static volatile int returns;

NOINLINE void NAME(double seconds) { BURN_FOR(seconds); }

void enter(double seconds) {
    NAME(seconds);
    returns++;
}

#ifdef STARTUP
static __attribute__((constructor)) void start_up(void) { enter(0.3), returns++; }
#endif
