# shellcheck shell=sh disable=SC2154
    # The loader's path gets NCCL and what it needs, and none of conda's other libraries.
    need conda/lib/libnccl.so.2
    mkdir lib
    ln -s ../conda/lib/libnccl.so.2 ../conda/lib/libstdc++.so.6 ../conda/lib/libgcc_s.so.1 lib
