#!/usr/bin/env bash
# Sends one plan from every rank, and merges their records. The folder must be on a shared file system.
# Usage: MPIRUN_FLAGS='--hostfile hosts --map-by node -n 4' deploy/mpirun.sh FOLDER URL [FLAGS OF tokenlag run]
set -euo pipefail
out=${1:?a folder}
shift
read -ra placement <<<"${MPIRUN_FLAGS:?where to run, such as -n 4}"

# Open MPI ends all ranks when one exits with a status, which a missed SLO would do. The merge has the last word.
mpirun "${placement[@]}" --bind-to none sh -c '"$@" >/dev/null || true' - \
  tokenlag run "$@" --start-at "$(($(date +%s) + ${LEAD_SECONDS:-60}))" --out "$out/shards"
tokenlag report "$out/shards" --out "$out/merged"
