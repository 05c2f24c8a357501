/* The words in which the tables of functions are written. A row is X(name, handler, rules...), and
 * a rule gives the position of an argument, counted from 0. */
#ifndef TUTTI_VIRTUAL_RULES_H
#define TUTTI_VIRTUAL_RULES_H

#define DEVICE(at) .rules[at] = {VIRTUAL_DEVICE}
#define DEVICE_OUT(at) .rules[at] = {VIRTUAL_DEVICE_OUT}
#define CONTEXT(at) .rules[at] = {VIRTUAL_CONTEXT}
#define LOCATION(at) .rules[at] = {VIRTUAL_LOCATION}
#define NVML_DEVICE(at) .rules[at] = {VIRTUAL_NVML_DEVICE}
#define STRUCTURE(kind, at) .rules[at] = {VIRTUAL_##kind}
#define STRUCTURES(kind, at, count_at) .rules[at] = {VIRTUAL_##kind, true, count_at}
#define SUBSTITUTE(name) .substitute = virtual_##name
#define BEFORE_START .before_start = true

/* A function that also has a form for programs with a default stream for each thread. */
#define WITH_PTSZ(X, name, ...) X(name, __VA_ARGS__) X(name##_ptsz, __VA_ARGS__)
#define WITH_PTDS(X, name, ...) X(name, __VA_ARGS__) X(name##_ptds, __VA_ARGS__)

#endif
