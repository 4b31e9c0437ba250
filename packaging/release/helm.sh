#!/bin/bash
# Helm, from conda-forge.
. "$(dirname "$0")/../node/lib.sh"

MAMBA_ROOT_PREFIX=$OUT/mamba micromamba create --yes --quiet --prefix "$OUT/env" --override-channels --channel conda-forge kubernetes-helm=4.2
install "$OUT/env/bin/helm" "$OUT"
rm -r "$OUT/env" "$OUT/mamba"
