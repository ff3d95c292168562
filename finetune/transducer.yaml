# A wider joint network over BPE units, for tens of hours and a GPU.
steps: 20000
head: {kind: transducer, ctc_weight: 0.3, width: 512}
units: bpe
decoder_lr: 5e-4
