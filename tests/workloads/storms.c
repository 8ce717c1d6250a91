/* Programs that are hard on the collector. Usage: storms MODE SECONDS [ARGUMENT] */
#define _GNU_SOURCE
#include "truth.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };

/* Each mapping gets an address that none has had before. */
NOINLINE void map_once(int file) {
    static char *next = (char *)0x200000000000;
    int flags = MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0);
    void *code = mmap(next -= 2 * PAGE, PAGE, PROT_READ | PROT_EXEC, flags, file, 0);
    if (code == MAP_FAILED || munmap(code, PAGE)) abort();
    BURN(1000);
}

NOINLINE void map_memory_file(void) {
    static long number;
    char name[32];
    snprintf(name, sizeof name, "code%ld", number++);
    int file = memfd_create(name, 0);
    map_once(file);
    close(file);
}

static unsigned long draw = 1;
NOINLINE void right(int depth);
#define GO_ON(depth) \
    draw = draw * 6364136223846793005UL + 1; \
    if (depth == 0) BURN(300) else if (draw >> 63) left(depth - 1); else right(depth - 1); \
    __asm__ volatile("");
NOINLINE void left(int depth) { GO_ON(depth) }
NOINLINE void right(int depth) { GO_ON(depth) draw++; }

#ifdef __x86_64__
/* Its unwind information says that it was called by itself, with the same stack pointer. */
void stuck(long steps);
__asm__(".text; .type stuck, @function; stuck: .cfi_startproc; .cfi_def_cfa_offset 0; .cfi_offset rip, 0\n"
        "call 1f; 1: dec %rdi; jnz 1b; add $8, %rsp; ret; .cfi_endproc; .size stuck, . - stuck");

/* A loop, then 40,000 instructions that a search has to follow, and a jump to who knows where. The
 * code differs at each call, so nothing that is known of it lasts. */
NOINLINE void run_new_code(void) {
    enum { SIZE = 40000 };
    static unsigned char *code;
    static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xb8}, end[] = {0x58, 0xff, 0xe0};
    if (!code) {
        code = mmap(NULL, SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(memset(code, 0x90, SIZE), loop, sizeof loop);
        memcpy(code + SIZE - sizeof end, end, sizeof end);
    }
    code[sizeof loop]++;
    ((void (*)(long))code)(100000);
    __asm__ volatile("");
}
#endif

/* Runs `work` of FOLDER/N.so, for each N that is there. */
static void run_libraries(const char *folder, double seconds) {
    char path[4096];
    for (int number = 0; snprintf(path, sizeof path, "%s/%d.so", folder, number), access(path, R_OK) == 0; number++) {
        void *library = dlopen(path, RTLD_NOW);
        if (!library) abort();
        ((void (*)(double))dlsym(library, "work"))(seconds);
    }
}

void work(double seconds) { for (double until = cpu_now() + seconds; cpu_now() < until;) BURN(100000); }

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *mode = argv[1];
    double seconds = atof(argv[2]);
    int file = argc > 3 ? open(argv[3], O_RDONLY) : -1;
    if (!strcmp(mode, "libraries")) run_libraries(argv[3], seconds);
    else for (double until = wall_now() + seconds; wall_now() < until;) {
        if (!strcmp(mode, "map")) map_once(file);
        else if (!strcmp(mode, "memfd")) map_memory_file();
        else if (!strcmp(mode, "recurse")) left(400);
#ifdef __x86_64__
        else if (!strcmp(mode, "stuck")) stuck(1000000);
        else if (!strcmp(mode, "rewrite")) run_new_code();
#endif
        else return 2;
    }
    printf("truth cpu %.4f\n", cpu_now());
}
