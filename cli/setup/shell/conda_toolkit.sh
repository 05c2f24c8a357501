# shellcheck shell=sh disable=SC2154
    # Builds expect a toolkit to have the usual folders.
    mkdir cuda
    ln -s ../conda/bin ../conda/nvvm "../$target/include" cuda
    ln -s "../$target/lib" cuda/lib64
    need cuda/bin/nvcc
    # nvcc gets conda's compiler only if it can't use the system's.
    if ! cuda/bin/nvcc -c -x cu /dev/null -o trial.o >/dev/null 2>&1; then
        ln -s "../../../bin/$processor-conda-linux-gnu-gcc" "$target/bin/gcc"
        ln -s "../../../bin/$processor-conda-linux-gnu-g++" "$target/bin/g++"
    fi
    rm -f trial.o
