"""A linear layer whose result for a row does not depend on how many rows come with it."""

import torch.nn.functional as F
from torch import Tensor, nn

#: With fewer rows, BLAS switches to kernels that round differently. Twelve layers turn that into 1e-3 in the logits.
MIN_ROWS = 16


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if len(input) >= MIN_ROWS:
            return super().forward(input)
        return super().forward(F.pad(input, (0, 0, 0, MIN_ROWS - len(input))))[: len(input)]
