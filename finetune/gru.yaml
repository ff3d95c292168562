# One GRU layer of 1,024 with location-aware attention over BPE units, for tens of hours and a GPU.
steps: 20000
head: {kind: gru, ctc_weight: 0.3, width: 1024, attention_width: 256}
units: bpe
decoder_lr: 5e-4
search: {beam: 10, ctc_weight: 0.3}
