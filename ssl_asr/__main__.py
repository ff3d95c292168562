"""`python -m ssl_asr`, which is how `accelerate launch` and `torchrun` start it."""

from ssl_asr.cli import main

main()
