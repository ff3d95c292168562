# Weights, gradients and Adam's moments shared out among the GPUs, for encoders of a billion parameters.
# ssl-asr shards block by block itself, so there is no wrapping policy to set. See docs/scale.md.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_cpu_ram_efficient_loading: false
num_processes: 8 # over all machines; --num_processes N overrides it
num_machines: 1
machine_rank: 0
mixed_precision: "no" # ssl-asr's own --precision decides
use_cpu: false
