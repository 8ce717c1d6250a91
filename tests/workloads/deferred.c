/* A target region that runs on the host, while the thread that began it goes on. */
#include "truth.h"

NOINLINE void offloaded(void) { BURN_FOR(0.4) }

NOINLINE void launch(void) {
#pragma omp target nowait
    { offloaded(); __asm__ volatile(""); }
    __asm__ volatile("");
}

NOINLINE void meanwhile(void) { BURN_FOR(0.2) }

int main(void) {
    launch();
    meanwhile();
#pragma omp taskwait
    return 0;
}
