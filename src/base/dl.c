#include "base/dl.h"

#include <dlfcn.h>
#include <string.h>

const char *tutti_dl_bind(void *library, const struct tutti_symbol *table, void *pointers)
{
    return tutti_dl_bind_with(dlsym, library, table, pointers);
}

const char *tutti_dl_bind_with(void *(*find)(void *library, const char *name), void *library,
                               const struct tutti_symbol *table, void *pointers)
{
    const char *missing = NULL;

    for (const struct tutti_symbol *row = table; row->name; row++) {
        void *address = find(library, row->name);
        memcpy((char *)pointers + row->offset, &address, sizeof(address));
        if (!address && !row->is_optional && !missing)
            missing = row->name;
    }
    return missing;
}
