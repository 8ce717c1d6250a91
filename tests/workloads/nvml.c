/* Stands in for NVIDIA's NVML, with the layouts and error codes of its reference manual.
 *
 * There are three devices. The processes in the file `gpu_users` are on device 0, which is busy while the file
 * `gpu_busy` exists. Device 1 is unused, and device 2 is another job's. NVML_FAULT picks a failure.
 * With -DPROGRAM, this is a program that uses device 0 for the first part of its run. */
#include "truth.h"
#include <string.h>
#include <unistd.h>

#ifdef PROGRAM
NOINLINE void prepare(void) { BURN_WALL(1.5) } /* LINE prepare */

int main(void) {
    FILE *users = fopen("gpu_users", "a");
    fprintf(users, "%d\n", getpid());
    fclose(users);
    fclose(fopen("gpu_busy", "w"));
    BURN_WALL(1.0)
    unlink("gpu_busy");
    prepare();
    return 0;
}
#else
enum { SUCCESS, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long bytes; unsigned instance, compute_instance; } Process;

static int has_fault(const char *name) {
    const char *fault = getenv("NVML_FAULT");
    return fault && !strcmp(fault, name);
}

int nvmlInit_v2(void) {
    if (has_fault("hang")) pause();
    return has_fault("driver") ? DRIVER_NOT_LOADED : SUCCESS;
}
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    *device = index + 1;
    return index == 2 ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetName(long device, char *name, unsigned length) {
    snprintf(name, length, "Model <%ld>", device);
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(long device, Utilization *rates) {
    static int calls;
    if (has_fault("lost") && device == 2 && ++calls > 2) return GPU_IS_LOST;
    *rates = (Utilization){device == 1 && access("gpu_busy", F_OK) == 0 ? 90 : 0, 0};
    return has_fault("partitioned") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(long device, Memory *memory) {
    unsigned long long used = device == 1 ? 3ULL << 30 : 0;
    *memory = (Memory){memory->version, 16ULL << 30, 0, (16ULL << 30) - used, used};
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, Process *all) {
    FILE *users = device == 1 ? fopen("gpu_users", "r") : NULL;
    unsigned room = *count, pid;
    for (*count = 0; users && fscanf(users, "%u", &pid) == 1; ++*count)
        if (*count < room) all[*count] = (Process){pid, 1 << 30, -1, -1};
    if (users) fclose(users);
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
#endif
