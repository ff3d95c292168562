# A linear layer under CTC. All else is chosen.
minutes: 30
head: {kind: ctc}
