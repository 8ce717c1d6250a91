/* Moves its library's code into memory without a file, as loaders for huge pages do. With an argument, it
 * puts other code there. With -DLIBRARY, this is that library. */
#define _GNU_SOURCE
#include "truth.h"
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef LIBRARY
void smooth(void) { BURN_FOR(0.4) }
#else
static char *text;
static size_t size;

static int find_text(struct dl_phdr_info *image, size_t length, void *name) {
    (void)length;
    for (int at = 0; strstr(image->dlpi_name, name) && at < image->dlpi_phnum; at++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[at];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        size_t start = image->dlpi_addr + segment->p_vaddr, skew = start % getpagesize();
        text = (char *)(start - skew);
        size = segment->p_memsz + skew;
    }
    return 0;
}

int main(int argc, char **argv) {
    (void)argv;
    void (*smooth)(void) = (void (*)(void))dlsym(dlopen("./libmoved.so", RTLD_NOW), "smooth");
    dl_iterate_phdr(find_text, "libmoved.so");
    char *copy = malloc(size);
    if (!copy || !smooth) abort();
    memcpy(copy, text, size);
    if (argc > 1) copy[0] ^= 1;
    mmap(text, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(text, copy, size);
    mprotect(text, size, PROT_READ | PROT_EXEC);
    free(copy);
    smooth();
    return 0;
}
#endif
