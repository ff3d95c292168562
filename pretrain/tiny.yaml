# Minutes on two cores.
extends: encoders/tiny
minutes: 5
crop_seconds: 5
batch: {seconds: 20, update_seconds: 40}
# At the published diversity weight of 0.1, so small a model uses a twelfth of its codes.
objective: {mask_span: 5, mask_prob: 0.5, negatives: 50, diversity_weight: 1.0}
