#!/bin/bash
# Trains one run on all of the job's nodes, and resumes it after preemption or the time limit.
#   sbatch examples/slurm.sbatch task=AllegroKukaReorientation train=CPO num_envs=3072
#SBATCH --job-name=ensemble-rl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=1-00:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# On preemption, Slurm sends SIGTERM to the ranks, which save a checkpoint, and requeues the job.
# Before the time limit, the USR1 trap sends the signal and requeues the job instead.
trap : TERM
trap 'scancel --signal=TERM "$SLURM_JOB_ID"; wait; scontrol requeue "$SLURM_JOB_ID"' USR1

# By default, torchrun does not forward SIGUSR1, and kills the ranks 30 seconds after a signal.
export PET_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 PET_SHUTDOWN_TIMEOUT=240

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# A requeued job keeps its ID, so it resumes the same experiment.
srun torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="${RANKS_PER_NODE:-gpu}" \
    --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" \
    --rdzv_endpoint="$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
    train.py multi_gpu=True resume=True experiment="${SLURM_JOB_NAME}_$SLURM_JOB_ID" "$@" &

# A signal interrupts the first wait. The second waits for the ranks to save and exit.
wait $! || wait $!
