/* Frames that are hard to unwind. Each case runs under main > run_CASE for half a second.
 * Usage: frames CASE */
#include "truth.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

static volatile int returns;
static volatile size_t megabyte = 1 << 20;

NOINLINE void spin(void) { BURN_FOR(0.5); }

static NOINLINE void handler(int number) {
    spin();
    returns += number;
}

static NOINLINE void take_signal(int flags) {
    static char alternate[1 << 16];
    stack_t stack = {.ss_sp = alternate, .ss_size = sizeof alternate};
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaltstack(&stack, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    returns++;
}

NOINLINE void run_signal(void) { take_signal(0), returns++; }
NOINLINE void run_altstack(void) { take_signal(SA_ONSTACK), returns += 2; }

/* GCC describes a frame that is both realigned and of variable size with DWARF expressions. */
static NOINLINE void realigned(size_t size) {
    volatile char aligned[64] __attribute__((aligned(256))), variable[size];
    aligned[0] = variable[0] = 1;
    spin();
    returns += aligned[0] + variable[0];
}

NOINLINE void run_realigned(void) { realigned(megabyte >> 12), returns++; }
NOINLINE void run_variable(void) { realigned(megabyte), returns += 2; }

static NOINLINE void *run_thread(void *unused) {
    realigned(megabyte);
    returns += 3;
    return unused;
}

NOINLINE void run_vdso(void) {
    for (double until = cpu_now() + 0.5; cpu_now() < until;)
        for (int i = 0; i < 100000; i++) wall_now();
}

NOINLINE void run_plt(void) {
    static const char *volatile text = "";
    for (double until = cpu_now() + 0.5; cpu_now() < until;)
        for (int i = 0; i < 1000000; i++) returns += (int)strlen(text);
}

/* As OpenBLAS does it: the old stack pointer in rbx, data in rbp, and no unwind information. */
void bare_kernel(unsigned long steps);
__asm__(".text\n.globl bare_kernel\n.type bare_kernel,@function\nbare_kernel:\n"
        "push %rbx\npush %rbp\nmov %rsp,%rbx\nsub $28000,%rsp\nand $-4096,%rsp\nmov %rdi,%rbp\n"
        "movq $0,(%rsp)\n1: dec %rbp\njnz 1b\nmov %rbx,%rsp\npop %rbp\npop %rbx\nret\n"
        ".size bare_kernel,.-bare_kernel\n");

/* Its way out cannot be followed: it computes its stack pointer. */
void opaque_kernel(unsigned long steps);
__asm__(".text\n.globl opaque_kernel\n.type opaque_kernel,@function\nopaque_kernel:\n"
        "mov $24,%ecx\nsub %rcx,%rsp\n1: dec %rdi\njnz 1b\nadd %rcx,%rsp\nret\n"
        ".size opaque_kernel,.-opaque_kernel\n");

/* It keeps its return address in a register, and leaves none on the stack. */
NOINLINE void run_smashed(void) {
    for (double until = cpu_now() + 0.5; cpu_now() < until;)
        __asm__ volatile("mov %%rsp,%%rdx\nmov $8,%%esp\nmov $20000000,%%ecx\n"
                         "1: dec %%rcx\njnz 1b\nmov %%rdx,%%rsp" ::: "rcx", "rdx", "memory", "cc");
}

NOINLINE void run_assembly(void) {
    for (double until = cpu_now() + 0.5; cpu_now() < until;) bare_kernel(10000000);
}

NOINLINE void run_opaque(void) {
    for (double until = cpu_now() + 0.5; cpu_now() < until;) opaque_kernel(10000000);
}

NOINLINE void run_generated(void) {
    /* push %rbx; 1: dec %rdi; jnz 1b; pop %rbx; ret */
    static const unsigned char code[] = {0x53, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5b, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    for (double until = cpu_now() + 0.5; cpu_now() < until;) ((void (*)(unsigned long))page)(10000000);
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    pthread_t thread;
    if (!strcmp(name, "signal")) run_signal();
    else if (!strcmp(name, "altstack")) run_altstack();
    else if (!strcmp(name, "realigned")) run_realigned();
    else if (!strcmp(name, "variable")) run_variable();
    else if (!strcmp(name, "vdso")) run_vdso();
    else if (!strcmp(name, "plt")) run_plt();
    else if (!strcmp(name, "assembly")) run_assembly();
    else if (!strcmp(name, "opaque")) run_opaque();
    else if (!strcmp(name, "smashed")) run_smashed();
    else if (!strcmp(name, "generated")) run_generated();
    else if (strcmp(name, "thread") || pthread_create(&thread, NULL, run_thread, NULL)) return 2;
    else pthread_join(thread, NULL);
    returns++;
}
