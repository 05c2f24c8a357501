#include "smi/query.h"

#include "base/files.h"
#include "base/message.h"
#include "base/process.h"

#include <string.h>

/* The fields of a line of CSV as nvidia-smi writes it, with no quoting. */
static const char **line_split(const char *line)
{
    const char **fields = tutti_split(line, ",");

    for (const char **field = fields; *field; field++)
        *field = tutti_trim(*field);
    return fields;
}

static void line_print(const char *const *fields)
{
    const char *line = "";

    for (TUTTI_WORDS(field, fields))
        line = tutti_text("%s%s%s", line, *line ? ", " : "", field);
    tutti_print_line(stdout, "%s", line);
}

static size_t list_length(const char *const *list)
{
    size_t length = 0;

    while (list[length])
        length++;
    return length;
}

/* The lines of the real program's answer, of which the first is the header, or NULL. */
static const char **real_query(const struct smi_request *request, int card, const char *query)
{
    const char *id = tutti_text("--id=%s", request->table->layout.cards[card].name);
    const char *format = request->has_units ? "--format=csv" : "--format=csv,nounits";
    const char *output = tutti_program_output(TUTTI_LIST(request->real, id, query, format));
    const char **lines = tutti_split(output, "\n");

    return *lines ? lines : NULL;
}

static const char *memory_text(const struct smi_request *request, unsigned long long mebibytes)
{
    return tutti_text("%llu%s", mebibytes, request->has_units ? " MiB" : "");
}

/* The header has each field under its main name, whichever was asked for, and then its unit. */
static bool field_is(const char *heading, const char *name)
{
    return tutti_same(heading, name) || tutti_starts(heading, tutti_text("%s [", name));
}

/* The GPU's own value of a field, or NULL if it has the card's. */
static const char *gpu_field(const struct smi_request *request, int index, const char *heading)
{
    const struct virtual_layout *layout = &request->table->layout;
    const unsigned long long total = smi_mebibytes(layout->capacity);
    const unsigned long long used = smi_mebibytes(virtual_table_used(request->table, index));
    char uuid[VIRTUAL_UUID_TEXT], bus_id[VIRTUAL_PCI_TEXT];

    virtual_uuid_format(&layout->uuids[index], uuid);
    virtual_pci_format(index, 8, bus_id);
    const char *const own[][2] = {
        {"index", tutti_text("%d", index)},
        {"count", tutti_text("%d", layout->gpu_count)},
        {"uuid", uuid},
        {"gpu_uuid", uuid},
        {"pci.bus_id", bus_id},
        {"gpu_bus_id", bus_id},
        {"pci.domain", tutti_text("0x%04X", VIRTUAL_PCI_DOMAIN)},
        {"pci.bus", tutti_text("0x%02X", virtual_pci_bus(index))},
        {"pci.device", "0x00"},
        {"memory.total", memory_text(request, total)},
        {"memory.reserved", memory_text(request, 0)},
        {"memory.used", memory_text(request, used)},
        {"memory.free", memory_text(request, total - used)},
        {"fabric.state", "N/A"},
        {"fabric.status", "N/A"},
    };

    for (size_t i = 0; i < TUTTI_COUNT(own); i++) {
        if (field_is(heading, own[i][0]))
            return tutti_text("%s", own[i][1]);
    }
    return NULL;
}

bool smi_query_gpus(const struct smi_request *request, const char *fields,
                    struct smi_answer *answer)
{
    const char **cards[VIRTUAL_MAX_GPUS] = {NULL};

    for (int i = 0; i < request->gpu_count; i++) {
        const int index = request->gpus[i];
        const int card = virtual_card_index(&request->table->layout, index);

        if (!cards[card])
            cards[card] = real_query(request, card, tutti_text("--query-gpu=%s", fields));
        if (!cards[card] || !cards[card][1])
            return false;

        const char **row = line_split(cards[card][1]);
        answer->names = line_split(cards[card][0]);
        if (list_length(row) != list_length(answer->names))
            return false;

        for (int field = 0; row[field]; field++) {
            const char *own = gpu_field(request, index, answer->names[field]);
            if (own)
                row[field] = own;
        }
        answer->rows[i] = row;
    }
    return true;
}

bool smi_print_gpus(const struct smi_request *request, const char *fields)
{
    struct smi_answer answer;

    if (!smi_query_gpus(request, fields, &answer))
        return false;

    for (int i = 0; i < request->gpu_count; i++) {
        if (i == 0 && request->has_header)
            line_print(answer.names);
        line_print(answer.rows[i]);
    }
    return true;
}

const char *smi_process_name(pid_t pid)
{
    const char *name = tutti_read(tutti_text("/proc/%d", pid), "cmdline");

    return name && *name ? name : "[Not Found]";
}

/* `card` holds the fields of PROCESS_CARD_FIELDS. */
#define PROCESS_CARD_FIELDS "timestamp,name,serial"

static const char *process_field(const struct smi_request *request, int index,
                                 const char *const *card, struct virtual_usage process,
                                 const char *heading)
{
    const char *const known[][2] = {
        {"timestamp", card[0]},
        {"gpu_name", card[1]},
        {"gpu_serial", card[2]},
        {"pid", tutti_text("%d", process.pid)},
        {"process_name", smi_process_name(process.pid)},
        {"used_gpu_memory", memory_text(request, smi_mebibytes(process.bytes))},
    };

    for (size_t i = 0; i < TUTTI_COUNT(known); i++) {
        if (field_is(heading, known[i][0]))
            return known[i][1];
    }
    const char *own = gpu_field(request, index, heading);
    return own ? own : "[N/A]";
}

bool smi_print_processes(const struct smi_request *request, const char *fields)
{
    struct virtual_usage *processes = tutti_pool(VIRTUAL_MAX_PROCESSES * sizeof(*processes));
    const char **lines = real_query(request, 0, tutti_text("--query-compute-apps=%s", fields));
    struct smi_answer cards;

    if (!lines || !smi_query_gpus(request, PROCESS_CARD_FIELDS, &cards))
        return false;

    const char **names = line_split(lines[0]), **row = line_split(lines[0]);
    if (request->has_header)
        line_print(names);

    for (int i = 0; i < request->gpu_count; i++) {
        const int count = virtual_table_list(request->table, request->gpus[i], processes);
        for (int process = 0; process < count; process++) {
            for (int field = 0; names[field]; field++)
                row[field] = process_field(request, request->gpus[i], cards.rows[i],
                                           processes[process], names[field]);
            line_print(row);
        }
    }
    return true;
}
