# The loss and decoder of Watanabe et al. 2017 and its Transformer successors, for tens of hours and a GPU.
steps: 20000
head: {kind: hybrid, ctc_weight: 0.3, label_smoothing: 0.1, layers: 6, feed_forward: 2048}
decoder_lr: 5e-4
search: {beam: 10, ctc_weight: 0.3}
