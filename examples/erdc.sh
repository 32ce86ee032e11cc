#!/bin/sh
# Links the device code of rdc archives early, into libERDC.a:
#   ROCM_PATH=/opt/rocm ARCH_FLAGS='--offload-arch=gfx90a' erdc.sh libfoo.a libbar.a
set -eu
# shellcheck disable=SC2086 # ARCH_FLAGS holds several flags.
fatsaw relink ${ROCM_PATH:+--llvm "$ROCM_PATH"} ${ARCH_FLAGS-} "$@" -o libERDC.a
