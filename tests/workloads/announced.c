/* Runs the same machine code at the same address under one name after another, as a compiler at run time may.
 * Usage: announced map|dump|gdb OBJECT...   Each object has one function, which has the object's name. */
#include "truth.h"
#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096

struct entry {
    struct entry *next, *previous;
    void *object;
    uint64_t length;
} entry;

struct descriptor {
    uint32_t version, action;
    struct entry *changed, *first;
} volatile __jit_debug_descriptor = {1, 0, NULL, NULL};

static uint64_t object[8 * PAGE];

/* Copies the object's code to `code`, and returns its length. */
static uint64_t load(const char *path, char *code) {
    int file = open(path, O_RDONLY);
    entry = (struct entry){NULL, NULL, object, read(file, object, sizeof object)};
    close(file);
    /* GCC puts .text first. */
    Elf64_Shdr *text = (Elf64_Shdr *)((char *)object + ((Elf64_Ehdr *)object)->e_shoff) + 1;
    text->sh_addr = (uint64_t)code;
    memcpy(code, (char *)object + text->sh_offset, text->sh_size);
    __builtin___clear_cache(code, code + PAGE);
    return text->sh_size;
}

static void write_record(FILE *file, const char *name, char *code, uint64_t length) {
    uint64_t record[] = {(56 + strlen(name) + 1 + length) << 32, 1e9 * wall_now(), 0, (uint64_t)code, (uint64_t)code, length, 0};
    fwrite(record, sizeof record, 1, file);
    fwrite(name, strlen(name) + 1, 1, file);
    fwrite(code, length, 1, file);
}

int main(int argc, char **argv) {
    int is_map = !strcmp(argv[1], "map"), is_dump = !strcmp(argv[1], "dump");
    char path[64], *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    snprintf(path, sizeof path, is_map ? "/tmp/perf-%d.map" : "jit-%d.dump", getpid());
    FILE *file = fopen(path, "w+");
    if (!file) return 1;
    if (is_dump) {
        uint64_t header[] = {0x14a695444, 40, 0, 0, 0};
        fwrite(header, sizeof header, 1, file);
        mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    }
    for (int at = 2; at < argc; at++) {
        __jit_debug_descriptor.first = NULL;
        uint64_t length = load(argv[at], code);
        if (is_map) fprintf(file, "%lx %lx %s\n", (unsigned long)code, (unsigned long)length, argv[at]);
        else if (is_dump) write_record(file, argv[at], code, length);
        else __jit_debug_descriptor.changed = __jit_debug_descriptor.first = &entry;
        fflush(file);
        double start = cpu_now();
        while (cpu_now() < start + 0.15 * at) ((void (*)(int))code)(1000000);
        printf("truth %s %.4f\n", argv[at], cpu_now() - start);
    }
    fclose(file);
    return unlink(path);
}
