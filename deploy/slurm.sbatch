#!/usr/bin/env bash
# sbatch --nodes 4 slurm.sbatch JOB.yaml OUTPUT
# A pserver and a worker run on each node. Submit it again to resume after the time limit.
#SBATCH --job-name=flotilla
#SBATCH --exclusive
#SBATCH --signal=B:TERM@300
set -euo pipefail
job=${1:?name the job file} output=${2:?name the output folder}

MS_CLUSTER_TOKEN=$(openssl rand -hex 32)
# A host may know its own name as 127.0.1.1, which is of no use to the others.
MS_SCHED_HOST=$(getent ahostsv4 "$SLURMD_NODENAME" | awk 'NR == 1 {print $1}')
[[ $MS_SCHED_HOST != 127.0.1.1 ]] || MS_SCHED_HOST=$(hostname -I | cut -d' ' -f1)
export MS_CLUSTER_TOKEN MS_SCHED_HOST MS_SCHED_PORT=$((20000 + SLURM_JOB_ID % 10000))
export MS_WORKER_NUM=$SLURM_JOB_NUM_NODES MS_SERVER_NUM=$SLURM_JOB_NUM_NODES

each_node=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" --export=ALL)
# shellcheck disable=SC2016 # Each task starts its daemon again, if that is killed or crashes.
again='while "$0"; status=$?; [ $status -gt 128 ] && [ $status -ne 143 ]; do sleep 1; done'
MS_ROLE=MS_PSERVER "${each_node[@]}" sh -c "$again" pserver &
MS_ROLE=MS_WORKER "${each_node[@]}" sh -c "$again" worker &

# The scheduler takes this script's place, and so gets the signal at which it saves a checkpoint.
MS_ROLE=MS_SCHED exec ms-sched "$job" --output "$output"
