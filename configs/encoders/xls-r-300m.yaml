# The smallest XLS-R has the architecture of LARGE.
extends: encoders/large
