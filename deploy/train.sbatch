#!/bin/bash
# One run over all the job's nodes. Pre-empted, it saves, is requeued, and goes on.
#   sbatch --nodes=2 deploy/train.sbatch --level_name=sequential --logdir=runs/big
#SBATCH --job-name=scalable-agent
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -u

strategy=auto
[ "$SLURM_JOB_NUM_NODES" -gt 1 ] && strategy=multi_worker

# Slurm sends USR1 before the time limit. The requeue then sends SIGTERM, at which the run saves.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
trap '' TERM
srun --kill-on-bad-exit=0 scalable-agent --strategy="$strategy" "$@" &
step=$!
until wait "$step"; do
  status=$?
  kill -0 "$step" 2>/dev/null || exit "$status"
done
