/* Functions that end in a tail call, and so are not on the stack. With -DLIBRARY, only those of a library. */
#include "truth.h"

#ifdef LIBRARY
static NOINLINE void library_kernel(double seconds) { BURN_FOR(seconds) }
void library_entry(double seconds) { library_kernel(seconds * 0.5); }
#else
void library_entry(double seconds);

static volatile double unit = 0.2;
static volatile int is_odd;

NOINLINE void kernel(double seconds) { BURN_FOR(seconds) }
NOINLINE void first_half(double seconds) { kernel(seconds * 0.5); } /* LINE first_half */
NOINLINE void inner(double seconds) { kernel(seconds * 0.75); }
NOINLINE void outer(double seconds) { inner(seconds * 2); }
NOINLINE void odd(double seconds) { kernel(seconds * 1.01); }
NOINLINE void even(double seconds) { kernel(seconds * 0.99); }
NOINLINE void either(double seconds) { if (is_odd) odd(seconds); else even(seconds); }
NOINLINE void aside(double seconds) { BURN_FOR(seconds * 1.001) }
static void (*volatile chosen)(double) = aside;
NOINLINE void by_pointer(double seconds) { chosen(seconds); }

int main(void) {
    first_half(unit);
    outer(unit);
    either(unit);
    by_pointer(unit);
    library_entry(2 * unit);
    return is_odd;
}
#endif
