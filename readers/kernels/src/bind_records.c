/* The parser of records, for Python: all the records are checked first, and then each feature becomes a column. */
#include "bind.h"
#include "records.h"

/* A row for each record, and a column for each feature. */
typedef struct {
    Feature *cells;
    size_t rows, columns;
} Table;

/* Without enough memory it declines too. */
static bool find_features(const Bytes *records, Table *table) {
    Feature model[MOST_FEATURES];
    if (!(table->columns = record_features(records[0], model))) return false;
    if (!(table->cells = calloc(table->rows, table->columns * sizeof *model))) return false;
    memcpy(table->cells, model, table->columns * sizeof *model);
    for (size_t row = 1; row < table->rows; row++)
        if (!record_features_like(records[row], model, table->columns, table->cells + row * table->columns))
            return false;
    return true;
}

static const Feature *cell(const Table *table, size_t row, size_t column) {
    return &table->cells[row * table->columns + column];
}

static PyObject *bytes_from(Bytes bytes) {
    return PyBytes_FromStringAndSize((const char *)bytes.data, (Py_ssize_t)bytes.size);
}

static PyObject *bytes_values(const Table *table, size_t column) {
    PyObject *values = PyList_New((Py_ssize_t)table->rows);
    for (size_t row = 0; values && row < table->rows; row++) {
        PyObject *value = bytes_from(cell(table, row, column)->packed);
        if (!value || PyList_SetItem(values, (Py_ssize_t)row, value)) Py_CLEAR(values);
    }
    return values;
}

/* A bytearray of all the numbers, or None if one is malformed. */
static PyObject *number_values(const Table *table, size_t column, size_t total) {
    const bool floats = cell(table, 0, column)->kind == KIND_FLOATS;
    const size_t size = floats ? sizeof(float) : sizeof(int64_t);
    PyObject *values = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(total * size));
    if (!values || !total) return values;
    char *out = PyByteArray_AsString(values);
    bool sound = true;
    PyThreadState *thread = PyEval_SaveThread();
    for (size_t row = 0; sound && row < table->rows; row++) {
        const Feature *feature = cell(table, row, column);
        if (floats)
            memcpy(out, feature->packed.data, feature->packed.size);
        else
            sound = varints_decode(feature->packed, (int64_t *)out);
        out += feature->count * size;
    }
    PyEval_RestoreThread(thread);
    if (sound) return values;
    Py_DECREF(values);
    return new_none();
}

/* One feature of many records lies scattered, so the CPU is told of it this many rows early. */
enum { ROWS_AHEAD = 8, MOST_PREFETCHED = 512 };

static bool narrow(const Table *table, size_t column, size_t count, int32_t *out) {
    for (size_t row = 0; row < table->rows; row++, out += count) {
        const Bytes coming = cell(table, MIN(row + ROWS_AHEAD, table->rows - 1), column)->packed;
        for (size_t at = 0; at < MIN(coming.size + CACHE_LINE, MOST_PREFETCHED); at += CACHE_LINE)
            __builtin_prefetch(coming.data + MIN(at, coming.size));
        if (!varints_narrow(cell(table, row, column)->packed, out, count)) return false;
    }
    return true;
}

/* The int32 array that `room(column, count)` gives, filled. None if the records' integers do not suit one. */
static PyObject *narrow_values(const Table *table, size_t column, PyObject *room) {
    const size_t count = cell(table, 0, column)->count;
    if (!room || cell(table, 0, column)->kind != KIND_INTEGERS || !count) return new_none();
    for (size_t row = 1; row < table->rows; row++)
        if (cell(table, row, column)->count != count) return new_none();
    PyObject *array = PyObject_CallFunction(room, "nn", (Py_ssize_t)column, (Py_ssize_t)count);
    Py_buffer out;
    if (!array || !PyArg_Parse(array, "w*", &out)) {
        Py_XDECREF(array);
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = (size_t)out.len == table->rows * count * sizeof(int32_t) && narrow(table, column, count, out.buf);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&out);
    if (done) return array;
    Py_DECREF(array);
    return new_none();
}

/* (name, kind, values, counts) */
static PyObject *column_of(const Table *table, size_t column, PyObject *room) {
    const Feature *first = cell(table, 0, column);
    PyObject *counts = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(table->rows * sizeof(int64_t)));
    if (!counts) return NULL;
    int64_t *each = (int64_t *)PyByteArray_AsString(counts);
    size_t total = 0;
    for (size_t row = 0; row < table->rows; row++) {
        each[row] = (int64_t)cell(table, row, column)->count;
        total += (size_t)each[row];
    }
    PyObject *values = narrow_values(table, column, room);
    if (values == Py_None) {
        Py_DECREF(values);
        values = first->kind == KIND_BYTES ? bytes_values(table, column) : number_values(table, column, total);
    }
    /* Not the format y#, which fails on Python 3.11 in a module that 3.13 built. */
    PyObject *name =
        values ? PyBytes_FromStringAndSize((const char *)first->name.data, (Py_ssize_t)first->name.size) : NULL;
    PyObject *result = name ? Py_BuildValue("NiOO", name, (int)first->kind, values, counts) : NULL;
    Py_XDECREF(values);
    Py_DECREF(counts);
    return result;
}

/* It takes a tuple of records, or a pair of that and `room`. */
PyObject *bind_parse_records(PyObject *Py_UNUSED(module), PyObject *records) {
    PyObject *room = NULL;
    if (PyTuple_Check(records) && PyTuple_Size(records) == 2 && PyTuple_Check(PyTuple_GetItem(records, 0)))
        room = PyTuple_GetItem(records, 1), records = PyTuple_GetItem(records, 0);
    if (!PyTuple_Check(records) || !PyTuple_Size(records))
        return PyErr_Format(PyExc_TypeError, "a tuple of records is needed");
    Table table = {.rows = (size_t)PyTuple_Size(records)};
    Bytes *contents = calloc(table.rows, sizeof *contents);
    if (!contents) return PyErr_NoMemory();
    for (size_t row = 0; row < table.rows; row++) contents[row] = bytes_of(PyTuple_GetItem(records, (Py_ssize_t)row));
    PyThreadState *thread = PyEval_SaveThread();
    const bool sound = find_features(contents, &table);
    PyEval_RestoreThread(thread);
    PyObject *columns = PyList_New(sound ? (Py_ssize_t)table.columns : 0);
    for (size_t number = 0; sound && columns && number < table.columns; number++) {
        PyObject *column = column_of(&table, number, room);
        if (!column || PyList_SetItem(columns, (Py_ssize_t)number, column)) Py_CLEAR(columns);
    }
    free(table.cells);
    free(contents);
    return columns;
}
