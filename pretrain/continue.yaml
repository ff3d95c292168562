# For a GPU and tens of hours of audio, --from a public encoder. The objective and the rate follow the checkpoint.
steps: 10000
crop_seconds: 15.6
batch: {update_seconds: 1600}
dropout: {hidden: 0.1, attention: 0.1}
augment: {noise_prob: 0.1, overlap_prob: 0.1}
