# For a GPU and about an hour of transcripts, --from a BASE encoder: wav2vec 2.0's regularisation and its 3,000
# updates of the encoder. The fitted head stands in for its 10,000 updates of the head alone.
steps: 3000
keep_layers: all
batch: {update_seconds: 1600}
optimizer: {lr: 5e-5, warmup: 0.1, hold: 0.4}
dropout: {activation: 0.1, layer: 0.1}
augment: {time_prob: 0.65, channel_prob: 0.25, channel_span: 64}
