#!/usr/bin/env bash
# Sends one plan from every task, and merges their records. The folder must be on a shared file system.
# Usage: sbatch --nodes 4 deploy/slurm.sbatch FOLDER URL [FLAGS OF tokenlag run]
#SBATCH --job-name=tokenlag
#SBATCH --ntasks-per-node=1
set -euo pipefail
out=${1:?a folder}
shift

# The lead time must cover starting the tasks and their probes of the server.
# A shard that misses an SLO has still measured, so the merge has the last word. It refuses if a shard is missing.
srun --wait=0 tokenlag run "$@" --start-at "$(($(date +%s) + ${LEAD_SECONDS:-60}))" --out "$out/shards" >/dev/null || true
tokenlag report "$out/shards" --out "$out/merged"
