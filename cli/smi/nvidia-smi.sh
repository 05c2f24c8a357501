#!/bin/sh
# Tutti's stand-in for nvidia-smi, which a job with virtual GPUs finds first on its PATH.
exec "${0%/*}/../../../bin/tutti" nvidia-smi "$@"
