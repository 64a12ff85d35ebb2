/* WASI's C++ cannot unwind the stack, so a `throw` ends the task. NumPy throws only when memory has
 * run out, which ends a task anyway. */

#include <stdio.h>
#include <stdlib.h>

void *__cxa_allocate_exception(size_t size) {
    (void)size;
    fputs("an extension threw a C++ exception, which cannot be caught here\n", stderr);
    abort();
}

void __cxa_throw(void *exception, void *type, void (*destroy)(void *)) {
    (void)exception, (void)type, (void)destroy;
    abort();
}
