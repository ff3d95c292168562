"""k-means, on a bounded sample of a stream of vectors."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

_ROUNDS = 15
_ROWS_AT_A_TIME = 4096
_SEEDING_ROWS_PER_CLUSTER = 10


def draw_rows(blocks: Iterable[Tensor], share: float, generator: torch.Generator) -> Iterator[Tensor]:
    """A copy of about that share of each block's rows, so that the block itself need not be kept."""
    return (block[torch.rand(len(block), generator=generator) < share] for block in blocks)


def nearest(vectors: Tensor, centroids: Tensor) -> Tensor:
    half_squares = centroids.square().sum(1) / 2
    scores = (torch.addmm(-half_squares, part, centroids.T) for part in vectors.split(_ROWS_AT_A_TIME))
    return torch.cat([part.max(1).indices for part in scores])


def fit_centroids(vectors: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Lloyd's algorithm. A cluster that falls empty stays where it is."""
    centroids = _spread_out(vectors, count, generator)
    for _ in range(_ROUNDS):
        clusters = nearest(vectors, centroids)
        sizes = clusters.bincount(minlength=count)[:, None]
        centroids = torch.where(
            sizes > 0, torch.zeros_like(centroids).index_add_(0, clusters, vectors) / sizes, centroids
        )
    return centroids


def _spread_out(vectors: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """k-means++: each seed is drawn in proportion to its squared distance from the seeds before it."""
    candidates = vectors[torch.randperm(len(vectors), generator=generator)[: _SEEDING_ROWS_PER_CLUSTER * count]].cpu()
    squares, distances, seeds = candidates.square().sum(1), torch.full((len(candidates),), 1e30), []
    for _ in range(count):
        seeds.append(seed := int(torch.multinomial(distances + 1e-12, 1, generator=generator)))
        distances = distances.minimum((squares + squares[seed] - 2 * candidates @ candidates[seed]).clamp(min=0))
    return candidates[seeds].to(vectors.device)
