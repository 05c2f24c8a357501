/* The GPU helper, with no service. */
#include "cuda/helper_server.h"

int main(int argc, char **argv)
{
    return tutti_helper_server_run(argc, argv, NULL);
}
