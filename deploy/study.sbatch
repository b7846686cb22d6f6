#!/bin/bash
# A study as an array job. Number the array from 0.
#   sbatch --array=0-6 deploy/study.sbatch --study=forgetting --seeds=5
#SBATCH --job-name=scalable-agent-study
#SBATCH --cpus-per-task=2
#SBATCH --requeue
#SBATCH --open-mode=append
exec srun scalable-agent --mode=study --study_shard="$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
