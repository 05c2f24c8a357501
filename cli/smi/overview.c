#include "smi/overview.h"

#include "base/message.h"
#include "base/process.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEFT = 41,
    MIDDLE = 24,
    RIGHT = 22,
    WHOLE = LEFT + MIDDLE + RIGHT + 2,
};

/* X(column, field) */
#define TABLE_FIELDS(X)                \
    X(INDEX, "index")                  \
    X(NAME, "name")                    \
    X(PERSISTENCE, "persistence_mode") \
    X(BUS_ID, "pci.bus_id")            \
    X(FAN, "fan.speed")                \
    X(TEMPERATURE, "temperature.gpu")  \
    X(STATE, "pstate")                 \
    X(POWER, "power.draw")             \
    X(POWER_LIMIT, "power.limit")      \
    X(USED, "memory.used")             \
    X(TOTAL, "memory.total")           \
    X(UTILIZATION, "utilization.gpu")  \
    X(COMPUTE_MODE, "compute_mode")    \
    X(DRIVER, "driver_version")

enum {
#define X(column, field) column,
    TABLE_FIELDS(X)
#undef X
};

bool smi_print_list(struct smi_request request)
{
    struct smi_answer answer;

    if (!smi_query_gpus(&request, "index,name,uuid", &answer))
        return false;

    for (int i = 0; i < request.gpu_count; i++) {
        const char *const *row = answer.rows[i];
        tutti_print_line(stdout, "GPU %s: %s (UUID: %s)", row[0], row[1], row[2]);
    }
    return true;
}

static const char *overview_repeated(char letter, int count)
{
    return memset(tutti_pool(count + 1), letter, count);
}

static void rule_print(char edge, char letter, bool has_columns)
{
    const char joint = has_columns ? '+' : letter;

    printf("%c%s%c%s%c%s%c\n", edge, overview_repeated(letter, LEFT), joint,
           overview_repeated(letter, MIDDLE), joint, overview_repeated(letter, RIGHT), edge);
}

static void columns_print(const char *left, const char *middle, const char *right)
{
    tutti_print_line(stdout, "| %-*s | %*s | %*s |", LEFT - 2, left, MIDDLE - 2, middle, RIGHT - 2,
                     right);
}

static void row_print(const char *text)
{
    printf("| %-*s |\n", WHOLE - 2, text);
}

/* A whole number and its unit, or N/A. */
static const char *amount_text(const char *value, const char *unit)
{
    char *end;
    const double number = strtod(value, &end);

    return end == value ? "N/A" : tutti_text("%.0f%s", number, unit);
}

static void gpu_print(const char *const *gpu)
{
    const char *persistence = tutti_same(gpu[PERSISTENCE], "Enabled") ? "On" : "Off";
    const char *power =
        tutti_text("%s / %5s", amount_text(gpu[POWER], "W"), amount_text(gpu[POWER_LIMIT], "W"));

    columns_print(tutti_text("%3s  %-29.29s %4s", gpu[INDEX], gpu[NAME], persistence), gpu[BUS_ID],
                  "virtual");
    columns_print(tutti_text("%3s %5s %5s %23s", amount_text(gpu[FAN], "%"),
                             amount_text(gpu[TEMPERATURE], "C"), gpu[STATE], power),
                  tutti_text("%sMiB / %6sMiB", gpu[USED], gpu[TOTAL]),
                  tutti_text("%s %12s", amount_text(gpu[UTILIZATION], "%"), gpu[COMPUTE_MODE]));
    rule_print('+', '-', true);
}

static void processes_print(const struct smi_request *request)
{
    struct virtual_usage *processes = tutti_pool(VIRTUAL_MAX_PROCESSES * sizeof(*processes));
    bool has_any = false;

    rule_print('+', '-', false);
    row_print("Processes:");
    row_print(tutti_text("%4s %10s   %-53s %15s", "GPU", "PID", "Process name", "GPU Memory"));
    rule_print('|', '=', false);

    for (int i = 0; i < request->gpu_count; i++) {
        const int count = virtual_table_list(request->table, request->gpus[i], processes);
        for (const struct virtual_usage *process = processes; process < processes + count;
             process++)
            row_print(tutti_text("%4d %10d   %-53.53s %12lluMiB", request->gpus[i], process->pid,
                                 tutti_inert(smi_process_name(process->pid)),
                                 smi_mebibytes(process->bytes)));
        has_any |= count > 0;
    }

    if (!has_any)
        row_print(" No running processes found");
    rule_print('+', '-', false);
}

bool smi_print_table(struct smi_request request)
{
#define X(column, field) "," field
    static const char fields[] = TABLE_FIELDS(X);
#undef X
    const char *real_table = tutti_program_output(TUTTI_LIST(request.real));
    const char *cuda = tutti_match(real_table, "CUDA.*Version: *(\\S+)");
    struct smi_answer answer;

    request.has_units = false;
    if (!real_table || !smi_query_gpus(&request, &fields[1], &answer))
        return false;

    const char *driver = answer.rows[0][DRIVER];
    tutti_print_line(stdout, "%.*s", (int)strcspn(real_table, "\n"), real_table); /* the date */
    rule_print('+', '-', false);
    row_print(tutti_text("NVIDIA-SMI %-22s Driver Version: %-14s CUDA Version: %s", driver, driver,
                         cuda ? cuda : "N/A"));
    row_print("Tutti's virtual GPUs. Fan, temperature, power and utilization are the real GPU's.");
    rule_print('+', '-', true);
    columns_print("GPU  Name                 Persistence-M", "Bus-Id", "");
    columns_print("Fan  Temp  Perf           Pwr:Usage/Cap", "Memory-Usage",
                  "GPU-Util  Compute M.");
    rule_print('|', '=', true);

    for (int i = 0; i < request.gpu_count; i++)
        gpu_print(answer.rows[i]);
    putchar('\n');
    processes_print(&request);
    return true;
}
