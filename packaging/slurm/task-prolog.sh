#!/bin/sh
# Slurm's TaskProlog. It puts a job's tasks under gpuswap, and limits the job to the gpumem that it asked for.
set -eu
PATH=$PATH:/usr/local/bin:/usr/bin
# Slurm gives a job no variable for a resource that has no plugin.
bytes=$(scontrol --oneliner show job "$SLURM_JOB_ID" | sed -n 's/.*TresPerNode=[^ ]*gpumem[:=]\([0-9]*[KMGT]\{0,1\}\).*/\1/p')
[ -n "$bytes" ] || exit 0
echo "export LD_PRELOAD=$(dirname "$(readlink -f "$(command -v gpuswap)")")/../lib/libgpuswap.so"
echo "export GPUSWAP_SHARES=job-$SLURM_JOB_ID:${bytes}B"
echo "export GPUSWAP_NAME=job-$SLURM_JOB_ID"
