extends: encoders/base
encoder: {family: hubert}
