extends: encoders/large
encoder: {width: 1280, layers: 48, feed_forward: 5120}
