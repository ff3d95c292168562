# Every GPU of a machine, each with a whole copy of the model. See docs/scale.md.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 8 # over all machines; --num_processes N overrides it
num_machines: 1
machine_rank: 0
gpu_ids: all
mixed_precision: "no" # ssl-asr's own --precision decides
use_cpu: false
