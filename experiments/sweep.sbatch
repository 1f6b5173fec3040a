#!/usr/bin/env bash
# One share of a sweep, or of a perturb command, for each task of a SLURM array. They must all see the same out.
#
#   sbatch experiments/sweep.sbatch sweep with experiments/sweep-seeds.yaml out=runs/seeds
#   sbatch experiments/sweep.sbatch perturb audio with model=mine:net data=clips out=runs/clips
#
#SBATCH --array=0-5
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=2:00:00
#SBATCH --requeue
first=$SLURM_ARRAY_TASK_MIN step=${SLURM_ARRAY_TASK_STEP:-1} count=$SLURM_ARRAY_TASK_COUNT
if ((SLURM_ARRAY_TASK_MAX - first != (count - 1) * step)); then
    echo "The array's ids have gaps, so its tasks cannot tell their shares. Give a range, such as --array=0-5." >&2
    exit 2
fi
exec adv-policies "$@" "shard=$(((SLURM_ARRAY_TASK_ID - first) / step))/$count"
