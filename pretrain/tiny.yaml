# Minutes to hours on two cores.
extends: encoders/tiny
minutes: 5
crop_seconds: 4
batch: {seconds: 48, update_seconds: 48}
optimizer: {muon: true, lr: 5e-3, weight_decay: 0.05, warmup: 0.05, hold: 0.35}
distortion: {warp: 0.12, colour: 0.3}
