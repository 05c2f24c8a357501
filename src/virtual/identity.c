#include "virtual/identity.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define UUID_PREFIX "GPU-"

enum {
    PREFIX_LENGTH = sizeof(UUID_PREFIX) - 1,
};

/* The index comes first, so that the shortest abbreviation already tells the GPUs apart. */
struct virtual_uuid virtual_uuid_derive(const struct virtual_uuid *card, int index)
{
    struct virtual_uuid uuid = *card;

    uuid.bytes[0] = index;
    uuid.bytes[1] = ~card->bytes[1];
    return uuid;
}

static bool uuid_has_dash_before(size_t byte)
{
    return byte == 4 || byte == 6 || byte == 8 || byte == 10;
}

void virtual_uuid_format(const struct virtual_uuid *uuid, char text[VIRTUAL_UUID_TEXT])
{
    text += sprintf(text, UUID_PREFIX);
    for (size_t i = 0; i < sizeof(uuid->bytes); i++)
        text += sprintf(text, "%s%02x", uuid_has_dash_before(i) ? "-" : "", uuid->bytes[i]);
}

bool virtual_uuid_parse(const char *text, struct virtual_uuid *uuid)
{
    if (strncmp(text, UUID_PREFIX, PREFIX_LENGTH) == 0)
        text += PREFIX_LENGTH;

    for (size_t i = 0; i < sizeof(uuid->bytes); i++) {
        if (uuid_has_dash_before(i) && *text++ != '-')
            return false;
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return false;
        uuid->bytes[i] = strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
        text += 2;
    }
    return !*text;
}

int virtual_uuid_position(const struct virtual_uuid *wanted, const struct virtual_uuid *uuids,
                          int count)
{
    for (int i = 0; i < count; i++) {
        if (memcmp(wanted, &uuids[i], sizeof(*wanted)) == 0)
            return i;
    }
    return -1;
}

/* The position of the only one of `uuids` that starts as `text` does, or -1. */
static int entry_read_uuid(const char *text, const struct virtual_uuid *uuids, int count)
{
    if (strncmp(text, UUID_PREFIX, PREFIX_LENGTH) != 0)
        return -1;

    size_t length = PREFIX_LENGTH + strspn(text + PREFIX_LENGTH, "0123456789abcdefABCDEF-");
    if (length == PREFIX_LENGTH)
        return -1;

    int found = -1;
    for (int i = 0; i < count; i++) {
        char whole[VIRTUAL_UUID_TEXT];
        virtual_uuid_format(&uuids[i], whole);
        if (strncasecmp(text, whole, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

void virtual_pci_format(int index, int domain_digits, char text[VIRTUAL_PCI_TEXT])
{
    snprintf(text, VIRTUAL_PCI_TEXT, "%0*X:%02X:00.0", domain_digits, VIRTUAL_PCI_DOMAIN,
             (unsigned char)virtual_pci_bus(index));
}

/* CUDA takes domain:bus:device.function, and lets either the domain or the function be left out. */
int virtual_pci_find(const char *text)
{
    unsigned long fields[3], function = 0;
    int count = 0;
    char *end;

    do {
        fields[count++] = strtoul(text, &end, 16);
        if (end == text)
            return -1;
        text = end + 1;
    } while (*end == ':' && count < 3);
    if (*end == '.')
        function = strtoul(text, &end, 16);

    if (*end || count < 2 || function || fields[count - 1])
        return -1;
    if (count == 3 && fields[0] != VIRTUAL_PCI_DOMAIN)
        return -1;

    unsigned long index = fields[count - 2] - virtual_pci_bus(0);
    return index < VIRTUAL_MAX_GPUS ? (int)index : -1;
}

static int entry_read_number(const char *entry, int count)
{
    char *end;
    long number = strtol(entry, &end, 10);

    return end != entry && number >= 0 && number < count ? (int)number : -1;
}

/* The first entry decides between numbers and UUIDs. The list ends at the first entry that names no
 * GPU in that way, and what follows a name within its entry is ignored. */
struct virtual_selection virtual_select(const char *list, const struct virtual_uuid *uuids,
                                        int count)
{
    struct virtual_selection selection = {0};
    bool selected[VIRTUAL_MAX_GPUS] = {false};

    if (!list) {
        for (int i = 0; i < count; i++)
            selection.indices[selection.count++] = i;
        return selection;
    }

    bool by_uuid = strncmp(list + strspn(list, " "), UUID_PREFIX, PREFIX_LENGTH) == 0;
    while (*list) {
        list += strspn(list, " ");
        int index = by_uuid ? entry_read_uuid(list, uuids, count) : entry_read_number(list, count);
        if (index < 0)
            break;
        if (selected[index]) {
            selection.has_duplicate = true;
            break;
        }
        selected[index] = true;
        selection.indices[selection.count++] = index;
        list += strcspn(list, ",");
        list += *list == ',';
    }
    return selection;
}
