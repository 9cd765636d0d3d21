#!/bin/bash
# Usage, in the folder of the sources: build.sh SLURM_RELEASE OUT [FLAG...]    Makes meter.so, containment.so and waits.so in OUT.
set -euo pipefail
IFS=.- read -r major minor micro _ <<<"$1"
out=$2
shift 2
# Slurm loads only a plugin that names its own release.
version=$((10#$major << 16 | 10#$minor << 8 | 10#$micro))
for plugin in meter containment; do
    gcc -O1 -shared -fPIC -pthread -DSLURM_VERSION=$version "$@" $plugin.c -o "$out/$plugin.so"
done
# Without the C library's symbol versions, it also loads in a container that has an older one.
alone=(-nostdlib -fno-stack-protector -U_FORTIFY_SOURCE)
[[ $(uname -m) != aarch64 ]] || alone+=(-mno-outline-atomics)
gcc -O1 -shared -fPIC "${alone[@]}" "$@" waits.c world.c -o "$out/waits.so"
