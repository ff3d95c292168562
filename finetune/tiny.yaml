# Minutes on two cores, from random weights or from `pretrain --recipe tiny`.
extends: encoders/tiny
minutes: 3
batch: {seconds: 16, update_seconds: 16}
distortion: {warp: 0.12, colour: 0.3}
