/* Frames that are hard to unwind. Each case runs under main > run_CASE.
 * Usage: frames CASE [SECONDS] */
#include "truth.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

static double seconds = 0.5;
static volatile int returns;
static volatile size_t megabyte = 1 << 20;

NOINLINE void spin(void) { BURN_FOR(seconds); }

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
    for (double until = cpu_now() + seconds; cpu_now() < until;)
        for (int i = 0; i < 100000; i++) wall_now();
}

NOINLINE void run_plt(void) {
    static const char *volatile text = "";
    for (double until = cpu_now() + seconds; cpu_now() < until;)
        for (int i = 0; i < 1000000; i++) returns += (int)strlen(text);
}

/* Its way out can be followed, but it has no unwind information, like OpenBLAS's kernels. */
void bare_kernel(unsigned long steps);
/* Its way out cannot be followed: it computes its stack pointer. */
void opaque_kernel(unsigned long steps);
/* It has bytes that are no instruction. */
void undecodable_kernel(unsigned long steps);

#define ASSEMBLY(name, code) \
    __asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n" code ".size " #name ",.-" #name "\n");

#ifdef __aarch64__
ASSEMBLY(bare_kernel, "sub sp,sp,#176\nstp d8,d9,[sp]\nstp x19,x29,[sp,#80]\nmov x29,x0\n"
                      "1: subs x29,x29,#1\nb.ne 1b\nldp x19,x29,[sp,#80]\nldp d8,d9,[sp]\nadd sp,sp,#176\nret\n")
ASSEMBLY(opaque_kernel, "mov x1,#3\nlsl x1,x1,#4\nsub sp,sp,x1\n1: subs x0,x0,#1\nb.ne 1b\nadd sp,sp,x1\nret\n")
ASSEMBLY(undecodable_kernel, "1: subs x0,x0,#1\nb.eq 2f\nb 1b\n.inst 0xffffffff\n2: ret\n")
#define SMASH "mov x1,sp\nmvn x1,x1\nmov x2,x29\nmov x29,#16\nmov sp,x29\nmov x0,#0x1000000\n1: subs x0,x0,#1\n" \
              "b.ne 1b\nmvn x1,x1\nmov sp,x1\nmov x29,x2" ::: "x0", "x1", "x2", "memory", "cc"
/* str x30,[sp,#-16]!; 1: subs x0,x0,#1; b.ne 1b; ldr x30,[sp],#16; ret */
static const unsigned generated[] = {0xf81f0ffe, 0xf1000400, 0x54ffffe1, 0xf84107fe, 0xd65f03c0};
#else
ASSEMBLY(bare_kernel, "push %rbx\npush %rbp\nmov %rsp,%rbx\nsub $28000,%rsp\nand $-4096,%rsp\nmov %rdi,%rbp\n"
                      "movq $0,(%rsp)\n1: dec %rbp\njnz 1b\nmov %rbx,%rsp\npop %rbp\npop %rbx\nret\n")
ASSEMBLY(opaque_kernel, "mov $24,%ecx\nsub %rcx,%rsp\n1: dec %rdi\njnz 1b\nadd %rcx,%rsp\nret\n")
ASSEMBLY(undecodable_kernel, "1: dec %rdi\njz 2f\njmp 1b\n.byte 6\n2: ret\n")
#define SMASH "mov %%rsp,%%rdx\nmov $8,%%esp\nmov $20000000,%%ecx\n1: dec %%rcx\njnz 1b\n" \
              "mov %%rdx,%%rsp" ::: "rcx", "rdx", "memory", "cc"
/* push %rbx; 1: dec %rdi; jnz 1b; pop %rbx; ret */
static const unsigned char generated[] = {0x53, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5b, 0xc3};
#endif

/* It keeps its stack pointer in another register, so that no return address can be found. */
NOINLINE void run_smashed(void) {
    for (double until = cpu_now() + seconds; cpu_now() < until;) __asm__ volatile(SMASH);
}

NOINLINE void run_assembly(void) {
    for (double until = cpu_now() + seconds; cpu_now() < until;) bare_kernel(10000000);
}

NOINLINE void run_opaque(void) {
    for (double until = cpu_now() + seconds; cpu_now() < until;) opaque_kernel(10000000);
}

NOINLINE void run_generated(void) {
    char *page = mmap(NULL, sizeof generated, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, generated, sizeof generated);
    __builtin___clear_cache(page, page + sizeof generated);
    mprotect(page, sizeof generated, PROT_READ | PROT_EXEC);
    for (double until = cpu_now() + seconds; cpu_now() < until;) ((void (*)(unsigned long))page)(10000000);
}

NOINLINE void run_undecodable(void) {
    for (double until = cpu_now() + seconds; cpu_now() < until;) undecodable_kernel(10000000);
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    if (argc > 2) seconds = atof(argv[2]);
    pthread_t thread;
    if (!strcmp(name, "signal")) run_signal();
    else if (!strcmp(name, "altstack")) run_altstack();
    else if (!strcmp(name, "realigned")) run_realigned();
    else if (!strcmp(name, "variable")) run_variable();
    else if (!strcmp(name, "vdso")) run_vdso();
    else if (!strcmp(name, "plt")) run_plt();
    else if (!strcmp(name, "assembly")) run_assembly();
    else if (!strcmp(name, "opaque")) run_opaque();
    else if (!strcmp(name, "undecodable")) run_undecodable();
    else if (!strcmp(name, "smashed")) run_smashed();
    else if (!strcmp(name, "generated")) run_generated();
    else if (strcmp(name, "thread") || pthread_create(&thread, NULL, run_thread, NULL)) return 2;
    else pthread_join(thread, NULL);
    returns++;
}
