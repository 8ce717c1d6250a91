/* Ways of using files. With -DHDF5, only that library's. */
#include "truth.h"
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MB (1 << 20)
static char block[4 * MB];

#ifdef HDF5
#include <hdf5.h>

static double put(hid_t file, int step, hsize_t bytes) {
    char name[32];
    snprintf(name, sizeof name, "step%d", step);
    hid_t space = H5Screate_simple(1, &bytes, NULL);
    hid_t set = H5Dcreate2(file, name, H5T_NATIVE_CHAR, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Dwrite(set, H5T_NATIVE_CHAR, H5S_ALL, H5S_ALL, H5P_DEFAULT, block);
    H5Dclose(set);
    H5Sclose(space);
    return bytes;
}

int main(void) {
    hid_t fast = H5Fcreate("probes.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t slow = H5Fcreate("field.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    double written = 0;
    for (int step = 0; step < 100; step++) written += put(fast, step, MB / 8) + put(slow, step, 4 * MB);
    printf("truth written %.0f\n", written);
    return H5Fclose(fast) || H5Fclose(slow);
}
#else
static double written, fetched, calls;

/* Both files are written on this line, and neither's offset moves. */
NOINLINE double put(int file, long bytes) {
    double start = wall_now();
    written += pwrite(file, block, bytes, 0); /* LINE put */
    calls++;
    return wall_now() - start;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int fast = open("fast.dat", O_RDWR | O_CREAT, 0600), slow = open("slow <b>&\033[1m.dat", O_RDWR | O_CREAT, 0600);
    double seconds[2] = {0, 0}, end = wall_now() + (argc > 1 ? 1.5 : 6);
    for (int step = 0; wall_now() < end; step++) {
        if (!strcmp(mode, "small")) {
            put(slow, 24);
        } else if (!strcmp(mode, "opens")) {
            char name[32];
            snprintf(name, sizeof name, "part.%d.dat", step % 5000);
            int part = open(name, O_RDWR | O_CREAT, 0600);
            fetched += read(part, block, 100);
            close(part);
        } else if (!strcmp(mode, "read")) {
            if (step == 0) put(slow, 4 * MB);
            fetched += pread(slow, block, 4 * MB, 0);
        } else {
            for (int file = 0; file < 2; file++) seconds[file] += put(file ? slow : fast, file ? 4 * MB : MB);
        }
    }
    printf("truth fast %f\ntruth slow %f\n", seconds[0], seconds[1]);
    printf("truth written %.0f\ntruth read %.0f\ntruth calls %.0f\n", written, fetched, calls);
    return 0;
}
#endif
