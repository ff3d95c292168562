# Minutes on two cores.
extends: encoders/tiny
minutes: 5
crop_seconds: 5
batch: {seconds: 20, update_seconds: 40}
objective: {mask_span: 5, mask_prob: 0.5, negatives: 50}
