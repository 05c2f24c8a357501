/* Whoever sees a failure describes it, callers add what they were doing, and only the API edge or
 * the command prints. */
#ifndef TUTTI_BASE_ERROR_H
#define TUTTI_BASE_ERROR_H

#include <stdbool.h>
#include <stddef.h>

/* The values are those of ncclResult_t. */
typedef enum {
    TUTTI_OK = 0,
    TUTTI_E_CUDA = 1,
    TUTTI_E_SYSTEM = 2,
    TUTTI_E_INTERNAL = 3,
    TUTTI_E_ARGUMENT = 4,
    TUTTI_E_USAGE = 5,
    TUTTI_E_REMOTE = 6,
    TUTTI_IN_PROGRESS = 7, /* no failure, and no text */
    TUTTI_E_TIMEOUT = 8,
} tutti_status;

enum {
    TUTTI_ERROR_TEXT = 508
};

/* Needs no initialising: it is written on failure only. Longer text is cut. */
typedef struct {
    tutti_status status;
    char text[TUTTI_ERROR_TEXT];
} tutti_error;

/* `errnum`, if not 0, appends the system's words for it. */
void tutti_error_set(tutti_error *err, tutti_status status, int errnum, const char *format, ...)
    __attribute__((format(printf, 4, 5), cold));

/* Describes a failure and yields `status`. A macro, so that compilers and analysers see that. */
#define tutti_fail(err, status, ...) (tutti_error_set(err, status, __VA_ARGS__), status)

/* Puts "what the caller was doing: " in front of the text, and returns the error's status. */
tutti_status tutti_error_prefix(tutti_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

void tutti_error_append(tutti_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* What messages call a member of a job: "rank", or "PE". An interface that has another word sets it
 * before it makes a communicator. Each interface links its own copy. */
extern const char *tutti_rank_noun;

struct tutti_rank_name {
    char text[24];
};

/* "rank 3" or "PE 3". */
struct tutti_rank_name tutti_rank_name(int rank);

/* Appends "rank 3" or "ranks 0-2, 5". */
void tutti_error_append_ranks(tutti_error *err, const bool *chosen, int ranks);

/* Ends foreign text within `size`, and replaces whatever is not printable ASCII. */
void tutti_text_make_printable(char *text, size_t size);

#endif
