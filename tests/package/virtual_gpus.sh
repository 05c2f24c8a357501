#!/bin/sh
# Usage: virtual_gpus.sh TUTTI
# Proves that an installed command gives virtual GPUs. doubles.py puts the rest beside this file.
set -eux
here=$(cd "$(dirname "$0")" && pwd)
export LD_LIBRARY_PATH="$here" PATH="$here:$PATH" CUDA_DOUBLE_GPUS=1

listed=$("$1" run --gpus 2 -- nvidia-smi --query-gpu=uuid --format=csv,noheader)
seen=$("$1" run --gpus 2 -- "$here/program" identity | cut -d , -f 2 | tr -d ' ')
test "$(echo "$listed" | sort -u | wc -l)" = 2
test "$listed" = "$seen"

engine=$("$1" run --gpus 2 -- "$here/program" one_thread)
test "$engine" = shared_gpu
