# Minutes on two cores, from random weights or from `pretrain --recipe tiny`.
extends: encoders/tiny
minutes: 3
