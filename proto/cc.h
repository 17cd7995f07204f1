/* cc.h: the GNU C extensions that the daemon and the client use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN, MAX */
#include <unistd.h>

#define MUST_USE __attribute__((warn_unused_result))
#define UNUSED __attribute__((unused))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* `AUTO(x) *p = ...` is a `struct x *` that is released when its scope ends. DEFINE_AUTO says how. */
#define AUTO(type) __attribute__((cleanup(type##_drop), unused)) struct type
#define DEFINE_AUTO(type, release)                                           \
    __attribute__((unused)) static inline void type##_drop(struct type **at) \
    {                                                                        \
        if (*at)                                                             \
            release(*at);                                                    \
    }                                                                        \
    struct type
#define AUTO_FREE __attribute__((cleanup(auto_free), unused))
#define AUTO_CLOSE __attribute__((cleanup(auto_close), unused))

/* Yields a pointer and clears it, which moves it out of an AUTO variable. */
#define TAKE(pointer)                           \
    ({                                          \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })

static inline void auto_free(void *at)
{
    free(*(void **)at);
}

static inline void auto_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
