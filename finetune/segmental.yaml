# For phones and their boundaries, at 20 ms: segments of up to 320 ms.
steps: 20000
head: {kind: segmental, subsample: 1, longest: 16, shortest_pause: 6}
units: tokens
