#include "report/report.h"

#include "base/replace.h"

#include <stdlib.h>
#include <string.h>

json_t *tutti_report_new(const char *command)
{
    return tutti_must(
        json_pack("{si ss s[]}", "schema", TUTTI_REPORT_SCHEMA, "command", command, "findings"));
}

/* ASCII only, so that it is inert on a terminal and survives any paste. */
void tutti_write_json(FILE *out, const json_t *data)
{
    json_dumpf(data, out, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    fputc('\n', out);
}

tutti_status tutti_save(const char *path, tutti_writer *write, const json_t *data, tutti_error *err)
{
    if (tutti_same(path, "-")) {
        write(stdout, data);
        return TUTTI_OK;
    }

    char *text;
    size_t size;
    FILE *out = tutti_must(open_memstream(&text, &size));
    write(out, data);
    tutti_must(fclose(out) ? NULL : text);
    if (size)
        text[size - 1] = '\0'; /* the last newline, which comes back */

    tutti_status status = tutti_file_replace(path, text, err);
    free(text);
    return status;
}

const char *tutti_markup(const char *text)
{
    text = tutti_inert(text);
    char *escaped = tutti_pool(strlen("&#99;") * strlen(text) + 1);
    for (char *out = escaped; *text; text++)
        out += snprintf(out, sizeof("&#99;"), strchr("<>&\"'", *text) ? "&#%d;" : "%c", *text);
    return escaped;
}

const char *tutti_findings_summary(const json_t *findings)
{
    static const char *const words[][2] = {{"failed", "failed"},
                                           {"warning", "warnings"},
                                           {"note", "notes"},
                                           {"passed", "passed"},
                                           {"skipped", "skipped"}};
    const char *summary = "";

    for (tutti_verdict verdict = 0; verdict < TUTTI_VERDICTS; verdict++) {
        size_t count = tutti_findings_count(findings, verdict);
        if (count || verdict == TUTTI_FAIL)
            summary = tutti_join(summary, tutti_text("%zu %s", count, words[verdict][count != 1]));
    }
    return summary;
}

const char *tutti_device_details(const json_t *device)
{
    const char *details = "";
    for (TUTTI_WORDS(key, TUTTI_LIST(tutti_get(device, "device") ? "device" : "model", "bus_id")))
        if (*tutti_str(device, key))
            details = tutti_join(details, tutti_str(device, key));

    if (tutti_int(device, "link.width") > 0)
        details = tutti_join(details, tutti_text("x%lld", tutti_int(device, "link.width")));
    if (tutti_real(device, "rate") > 0)
        details = tutti_join(details, tutti_text("%g Gbit/s", tutti_real(device, "rate")));
    return details;
}
