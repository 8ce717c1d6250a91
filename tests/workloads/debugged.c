/* Takes all hardware breakpoints, as a debugger can, and then runs its arguments. */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct perf_event_attr breakpoint = {.type = PERF_TYPE_BREAKPOINT, .size = sizeof breakpoint,
        .bp_type = HW_BREAKPOINT_X, .bp_addr = 0x1000, .bp_len = sizeof(long), .exclude_kernel = 1, .exclude_hv = 1};
    while (syscall(SYS_perf_event_open, &breakpoint, 0, -1, -1, 0) >= 0) {}
    return argc > 1 ? execvp(argv[1], argv + 1) : 2;
}
