/* Filling a structure of function pointers from a library that was opened at run time. */
#ifndef TUTTI_BASE_DL_H
#define TUTTI_BASE_DL_H

#include <stdbool.h>
#include <stddef.h>

/* A row of a symbol table. The table ends with a row that has no name. */
struct tutti_symbol {
    const char *name;
    size_t offset; /* of its pointer in the structure */
    bool is_optional;
};

#define TUTTI_SYMBOL(type, member, symbol)                 \
    {                                                      \
        .name = (symbol), .offset = offsetof(type, member) \
    }
#define TUTTI_OPTIONAL_SYMBOL(type, member, symbol)                             \
    {                                                                           \
        .name = (symbol), .offset = offsetof(type, member), .is_optional = true \
    }

/* Sets each row's pointer in `pointers`, to NULL if the library lacks the symbol. Returns the first
 * name that is missing and not optional, or NULL if there is none. */
const char *tutti_dl_bind(void *library, const struct tutti_symbol *table, void *pointers);

/* Like tutti_dl_bind(), with `find` in place of dlsym(). */
const char *tutti_dl_bind_with(void *(*find)(void *library, const char *name), void *library,
                               const struct tutti_symbol *table, void *pointers);

#endif
