/* Registers a buffer with io_uring, which counts against `ulimit -l`. Usage: pinned KILOBYTES */
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct io_uring_params parameters = {0};
    size_t bytes = (size_t)(argc > 1 ? atol(argv[1]) : 16) << 10;
    struct iovec buffer = {aligned_alloc(4096, bytes), bytes};
    long queue = syscall(SYS_io_uring_setup, 4, &parameters);
    if (queue < 0 || syscall(SYS_io_uring_register, queue, IORING_REGISTER_BUFFERS, &buffer, 1)) {
        perror("io_uring");
        return 1;
    }
    puts("registered");
}
