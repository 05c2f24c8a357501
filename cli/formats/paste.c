#include "formats/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct tutti_reader *const readers[] = {
    &tutti_snapshot_reader, &tutti_xml_reader,        &tutti_smi_reader,
    &tutti_ibstat_reader,   &tutti_nccl_tests_reader, &tutti_results_reader,
};

struct pass {
    struct tutti_string_set *strings;
    const struct tutti_line_hooks *hooks;
    struct tutti_reading readings[TUTTI_COUNT(readers)];
    unsigned long long lines;
};

static void wake_reader(void *arg, const struct text_line *line, size_t offset)
{
    struct tutti_reading *reading = arg;
    (void)line;
    (void)offset;
    if (!reading->lines_more)
        reading->lines_more = 1;
}

static tutti_status take_line(void *arg, const struct text_line *line, tutti_error *err)
{
    struct pass *pass = arg;
    pass->lines = line->number;
    tutti_string_set_scan(pass->strings, line);
    if (pass->hooks)
        pass->hooks->after_line(pass->hooks->arg, line);

    for (size_t i = 0; i < TUTTI_COUNT(readers); i++) {
        struct tutti_reading *reading = &pass->readings[i];
        if (!reading->lines_more)
            continue;
        reading->lines_more--;
        if (readers[i]->line(reading, line, err))
            return err->status;
    }

    return TUTTI_OK;
}

static tutti_status paste_finish(struct pass *pass, json_t *paste, tutti_status status,
                                 tutti_error *err)
{
    for (size_t i = 0; i < TUTTI_COUNT(readers); i++) {
        tutti_error own;
        /* A snapshot quotes other formats, such as the topology file. */
        bool quoted = tutti_get(paste, "snapshot");
        if (readers[i]->finish(&pass->readings[i], &own) && !status && !quoted)
            status = (*err = own).status;
    }

    json_t *snapshot = json_incref(tutti_get(paste, "snapshot"));
    if (snapshot) {
        json_object_clear(paste);
        json_object_set_new(paste, "snapshot", snapshot);
    }

    tutti_put_int(paste, "lines", pass->lines);
    return status || pass->lines ? status : tutti_fail(err, TUTTI_E_ARGUMENT, 0, "it is empty");
}

tutti_status tutti_paste_read(int fd, const struct tutti_line_hooks *hooks, json_t *paste,
                              tutti_error *err)
{
    struct pass pass = {.strings = tutti_string_set_new(), .hooks = hooks};
    for (size_t i = 0; i < TUTTI_COUNT(readers); i++) {
        pass.readings[i] = (struct tutti_reading){paste, tutti_pool(readers[i]->state_size),
                                                  readers[i]->lines_at_start, hooks};
        for (TUTTI_WORDS(text, readers[i]->strings))
            tutti_string_set_add(pass.strings, text, wake_reader, &pass.readings[i]);
    }

    if (hooks)
        hooks->add_strings(hooks->arg, pass.strings);
    tutti_status status =
        tutti_lines_read(fd, hooks ? 0 : TUTTI_LARGEST_DOCUMENT, take_line, &pass, err);
    return paste_finish(&pass, paste, status, err);
}

tutti_status tutti_paste_read_file(const char *path, const struct tutti_line_hooks *hooks,
                                   json_t *paste, tutti_error *err)
{
    bool piped = tutti_same(path, "-");
    int fd = piped ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "%s", path);

    tutti_status status = tutti_paste_read(fd, hooks, paste, err);
    if (!piped)
        close(fd);
    if (status)
        tutti_error_prefix(err, "%s", piped ? "standard input" : path);
    return status;
}
