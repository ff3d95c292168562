# For a GPU and tens of hours of audio. --from takes another encoder; the objective and the rate follow it.
from: facebook/wav2vec2-base-960h
steps: 10000
crop_seconds: 15.6
batch: {update_seconds: 1600}
dropout: {hidden: 0.1, attention: 0.1}
augment: {noise_prob: 0.1, overlap_prob: 0.1}
