#include "machine/probes.h"

const char **tutti_python_paths(const char *python)
{
    /* Only sys is imported. It is built in, so no file in the current folder can replace it. */
    const char *output = tutti_program_output(TUTTI_LIST(
        python, "-B", "-c", "import sys; print('\\n'.join(['', 'sys.path:'] + sys.path))"));
    const char *paths = tutti_match(output, "(?s)^sys\\.path:$(.*)");
    return paths ? tutti_split(paths, "\n") : NULL;
}
