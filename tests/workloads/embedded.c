/* A program with Python inside it. Usage: embedded STATEMENTS */
#include <Python.h>

__attribute__((noinline)) int run_plugin(const char *statements) {
    return 2 * PyRun_SimpleString(statements);
}

int main(int argc, char **argv) {
    Py_Initialize();
    return argc != 2 || run_plugin(argv[1]) != 0;
}
