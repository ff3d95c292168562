# Minutes to hours on two cores.
extends: encoders/tiny
minutes: 5
crop_seconds: 4
batch: {seconds: 48, update_seconds: 48}
