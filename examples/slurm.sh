#!/bin/bash
# Runs a command under Slurm, and puts it back in the queue before the time limit until it has finished:
#   sbatch examples/slurm.sh outrider study studies/rnd.toml --out runs/rnd
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# torchrun would otherwise kill ranks that have not saved within 30 seconds.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280

# USR1 is the warning of the time limit, and TERM is scancel or preemption. Both Outrider and torchrun obey TERM.
out_of_time=false
trap 'out_of_time=true; kill -TERM $command' USR1
trap 'out_of_time=false; kill -TERM $command' TERM

"$@" &
command=$!

# A signal ends a wait while the command is still saving.
while kill -0 $command 2>/dev/null; do
  wait $command
done
wait $command
status=$?

if $out_of_time && [ $status -ne 0 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
