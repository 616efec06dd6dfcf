#!/usr/bin/env bash
# sbatch --nodes 4 slurm.sbatch JOB.yaml OUTPUT
# A pserver and a worker run on each node. Submit it again to resume after the time limit.
#SBATCH --job-name=flotilla
#SBATCH --exclusive
#SBATCH --signal=B:TERM@300
set -euo pipefail
job=${1:?name the job file} output=${2:?name the output folder}

MS_CLUSTER_TOKEN=$(openssl rand -hex 32)
export MS_CLUSTER_TOKEN MS_SCHED_HOST=$SLURMD_NODENAME MS_SCHED_PORT=$((20000 + SLURM_JOB_ID % 10000))
export MS_WORKER_NUM=$SLURM_JOB_NUM_NODES MS_SERVER_NUM=$SLURM_JOB_NUM_NODES

each_node=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" --export=ALL)
MS_ROLE=MS_PSERVER "${each_node[@]}" pserver &
MS_ROLE=MS_WORKER "${each_node[@]}" worker &

# The scheduler takes this script's place, and so gets the signal at which it saves a checkpoint.
MS_ROLE=MS_SCHED exec ms-sched "$job" --output "$output"
