/* Reads a whole file with four system calls, and none of the objects that Python would make for them. */
#include "bind.h"

#ifdef _WIN32
/* The C library there does not take every path that Python does. */
PyObject *bind_read_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(path)) { return new_none(); }
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A larger file gains nothing, and one call might not read all of it. */
enum { LARGEST_FILE = 1 << 26 };

PyObject *bind_read_file(PyObject *Py_UNUSED(module), PyObject *path) {
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, &encoded)) return NULL;
    const char *name = PyBytes_AsString(encoded);
    struct stat status;
    PyThreadState *thread = PyEval_SaveThread();
    const int descriptor = open(name, O_RDONLY | O_CLOEXEC);
    const bool usual = descriptor >= 0 && !fstat(descriptor, &status) && S_ISREG(status.st_mode) &&
                       status.st_size > 1 && status.st_size <= LARGEST_FILE;
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    if (descriptor < 0) return new_none();

    /* A pipe must not be opened twice, so Python gets the descriptor. */
    PyObject *result =
        usual ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)status.st_size) : PyLong_FromLong(descriptor);
    if (result && !usual) return result;
    char *content = result ? PyBytes_AsString(result) : NULL;
    thread = PyEval_SaveThread();
    /* One byte more shows a file that has grown. It lands on the terminator that every bytes object has. */
    const bool whole = content && read(descriptor, content, (size_t)status.st_size + 1) == status.st_size;
    close(descriptor);
    PyEval_RestoreThread(thread);
    if (whole || !result) return result;
    Py_DECREF(result);
    return new_none();
}
#endif
