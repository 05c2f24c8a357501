#include "base/log.h"

#include "base/config.h"
#include "base/error.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum level {
    UNREAD,
    SILENT,
    VERSION,
    WARN,
    INFO,
};

enum {
    REMEMBERED = 8,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum level level;
static FILE *file; /* NULL for standard output */
static char host[HOST_NAME_MAX + 1];
static bool announced;
static char printed[REMEMBERED][TUTTI_ERROR_TEXT];
static unsigned problems;

static void log_reset_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void log_watch_forks(void)
{
    pthread_atfork(NULL, NULL, log_reset_in_child);
}

/* Replaces %h and %p. */
static FILE *open_file(const char *pattern)
{
    char path[PATH_MAX];
    size_t used = 0;
    for (; *pattern && used < sizeof(path); pattern++) {
        char *to = path + used;
        bool escape = pattern[0] == '%' && pattern[1] && strchr("hp%", pattern[1]);
        pattern += escape;
        if (escape && *pattern == 'h')
            used += snprintf(to, sizeof(path) - used, "%s", host);
        else if (escape && *pattern == 'p')
            used += snprintf(to, sizeof(path) - used, "%d", getpid());
        else
            used += snprintf(to, sizeof(path) - used, "%c", *pattern);
    }

    FILE *opened = used && used < sizeof(path) ? fopen(path, "ae") : NULL;
    if (!opened)
        fputs("tutti: NCCL_DEBUG_FILE can't be opened, so the log goes to standard output\n",
              stderr);
    return opened;
}

static enum level read_level(void)
{
    static const struct {
        const char *word;
        enum level level;
    } words[] = {
        {"VERSION", VERSION}, {"WARN", WARN}, {"INFO", INFO}, {"ABORT", INFO}, {"TRACE", INFO}};
    if (level)
        return level;

    const char *word = tutti_config_get("NCCL_DEBUG"), *path = tutti_config_get("NCCL_DEBUG_FILE");
    level = SILENT;

    for (size_t i = 0; word && i < sizeof(words) / sizeof(*words); i++)
        level = strcasecmp(word, words[i].word) ? level : words[i].level;

    gethostname(host, sizeof(host) - 1);
    host[strcspn(host, ".")] = '\0';
    if (level > SILENT && path)
        file = open_file(path);
    return level;
}

/* In the shape of NCCL's lines, which people search their logs for. */
static void write_line(const char *word, const char *function, const char *text)
{
    FILE *to = file ? file : stdout;
    fprintf(to, "%s:%d:%d NCCL %s %s%s%s\n", host, getpid(), gettid(), word, function,
            *function ? ": " : "", text);
    fflush(to);
}

void tutti_log_problem(const char *function, const char *text)
{
    bool is_new = true;
    function = function ? function : "";
    pthread_mutex_lock(&lock);

    for (int i = 0; i < REMEMBERED; i++)
        is_new &= strcmp(printed[i], text) != 0;

    if (is_new) {
        snprintf(printed[problems++ % REMEMBERED], TUTTI_ERROR_TEXT, "%s", text);
        fprintf(stderr, "tutti: %s%s%s\n", function, *function ? ": " : "", text);
        if (read_level() >= WARN && file)
            write_line("WARN", function, text);
    }

    pthread_mutex_unlock(&lock);
}

void tutti_log_forget(void)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < REMEMBERED; i++)
        printed[i][0] = '\0';
    pthread_mutex_unlock(&lock);
}

void tutti_log_announce(const char *identity)
{
    pthread_mutex_lock(&lock);
    if (!announced && read_level() >= VERSION) {
        char text[128];
        snprintf(text, sizeof(text), "Tutti " TUTTI_VERSION " is loaded (%s)", identity);
        write_line("INFO", "", text);
        announced = true;
    }

    pthread_mutex_unlock(&lock);
}

void tutti_log_info(const char *format, ...)
{
    pthread_mutex_lock(&lock);
    if (read_level() >= INFO) {
        char text[TUTTI_ERROR_TEXT];
        va_list args;
        va_start(args, format);
        vsnprintf(text, sizeof(text), format, args);
        va_end(args);
        write_line("INFO", "", text);
    }

    pthread_mutex_unlock(&lock);
}

void tutti_log_reset(void)
{
    pthread_mutex_lock(&lock);
    if (file)
        fclose(file);
    file = NULL;
    level = UNREAD;
    pthread_mutex_unlock(&lock);
}
