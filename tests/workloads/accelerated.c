/* With -DDRIVER, a stand-in for a GPU's driver, which spins while it waits. Otherwise a program that
 * computes for a quarter of its time, and waits for the driver for the rest. */
#include "truth.h"

#ifdef DRIVER
void cuCtxSynchronize(void) { BURN_FOR(0.45); }
#else
void cuCtxSynchronize(void);

int main(void) {
    BURN_FOR(0.15);
    cuCtxSynchronize();
    return 0;
}
#endif
