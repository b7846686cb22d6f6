#!/bin/bash
# One run over all the job's nodes. Pre-empted, it saves, is requeued, and goes on.
#   sbatch --nodes=2 deploy/train.sbatch --strategy=multi_worker --level_name=sequential --logdir=runs/big
# Options before the script's name replace those below: --gres=none on a cluster of CPUs.
#SBATCH --job-name=scalable-agent
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -u

# TensorFlow's servers cannot be bound to one interface or given a secret, so the user must ask.
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ] && [[ ! " ${*,,} " =~ --strategy[=\ ]multi[-_]worker ]]; then
  echo "On several nodes, TensorFlow opens a port on which anyone who reaches it can run code." >&2
  echo "If this network is private, add --strategy=multi_worker. Otherwise see docs/cluster.md." >&2
  exit 2
fi

# Slurm sends USR1 before the time limit. The requeue then sends SIGTERM, at which the run saves.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
trap '' TERM
# From Slurm 22.05 to 23.11, srun does not inherit the job's CPUs.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 \
  scalable-agent "$@" &
step=$!
until wait "$step"; do
  status=$?
  kill -0 "$step" 2>/dev/null || exit "$status"
done
