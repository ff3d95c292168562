extends: encoders/large
encoder: {family: hubert}
