/* Names, a path and source text that mean something to XML, a spreadsheet or a terminal. */
#include "truth.h"

NOINLINE void markup(void) { BURN_FOR(0.1); }
NOINLINE void formula(void) { BURN_FOR(0.1); }
NOINLINE void control(void) { BURN_FOR(0.1); }
NOINLINE void numbered(void) { BURN_FOR(0.1); }

int main(void) {
    markup();
    formula();
    control();
    numbered();
    return 0;
}
