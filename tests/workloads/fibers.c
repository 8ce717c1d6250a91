/* Work on stacks that are no thread's: one of makecontext's, and one that ends in a zero. */
#include "truth.h"
#include <ucontext.h>
#include <unistd.h>

static ucontext_t scheduler, fiber;
static _Alignas(16) char stack[1 << 16];

NOINLINE void compute(void) { BURN_FOR(0.2) }
NOINLINE void rest(void) { usleep(200000); __asm__ volatile(""); }

NOINLINE void fiber_main(void) {
    compute();
    rest();
    BURN_FOR(0.2)
}

NOINLINE void bare_main(void) {
    compute();
    exit(0);
}

int main(void) {
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack;
    fiber.uc_stack.ss_size = sizeof stack;
    fiber.uc_link = &scheduler;
    makecontext(&fiber, fiber_main, 0);
    swapcontext(&scheduler, &fiber);
#ifdef __x86_64__
    __asm__ volatile("mov %0, %%rsp; push $0; jmp *%1" : : "r"(stack + sizeof stack), "r"(bare_main));
#endif
    return 0;
}
