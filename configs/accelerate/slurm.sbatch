#!/usr/bin/env bash
# sbatch slurm.sbatch LAUNCH_FILE RUN_FOLDER pretrain --audio data.jsonl --recipe base
# The same line again goes on from the last checkpoint. See docs/scale.md.
#SBATCH --job-name=ssl-asr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
set -euo pipefail

launch_file=$1 run=$2
shift 2
first_host=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Five minutes before the limit, Slurm signals this script, on the host of process 0.
trap 'kill -USR1 "$(cat "$run/.pid")" || true' USR1

# Each host reads its own SLURM_NODEID, so that is expanded by the inner shell.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file "$launch_file" \
    --num_machines "$SLURM_JOB_NUM_NODES" \
    --num_processes "$((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$first_host" \
    --main_process_port "$((20000 + SLURM_JOB_ID % 10000))" \
    -m ssl_asr "$@" --out "$run" &
job=$!
while kill -0 "$job" 2>/dev/null; do
    wait "$job" || true # a signal ends the wait, but not the job
done
wait "$job"
