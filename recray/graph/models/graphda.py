"""GraphDA (Fan et al., 2023): a fresh LightGCN on a graph rebuilt from a trained one's nearest pairs."""

from functools import cached_property

import numpy as np
from scipy import sparse

from recray.data.interactions import incidence
from recray.graph.models.lightgcn import LightGCN
from recray.graph.propagation import Graph
from recray.models.nearest import nearest

LINKS = 5  # from each node to users, and as many to items


def _links(sources: np.ndarray, targets: np.ndarray) -> sparse.csr_array:
    itself = np.arange(len(sources)) if sources is targets else None
    best = nearest(sources, targets, LINKS, skip=itself)
    rows, places = np.nonzero(best >= 0)
    return incidence(rows, best[rows, places], (len(sources), len(targets)))


def rebuilt(users: np.ndarray, items: np.ndarray) -> sparse.csr_array:
    """A symmetric adjacency that links each of the vectors `users` and `items` to its nearest of both kinds."""
    one_way = [[_links(users, users), _links(users, items)], [_links(items, users), _links(items, items)]]
    adjacency = sparse.block_array(one_way, format="csr")
    return adjacency.maximum(adjacency.T).tocsr()


class GraphDA(LightGCN):
    """LightGCN over the graph that its teacher, a trained LightGCN, suggests."""

    description = "a graph model over the nearest pairs of a trained LightGCN"
    needs = ("teacher",)
    shards_by_columns = True

    @cached_property
    def graph(self) -> Graph:
        """The rebuilt graph. The triples still come from the observed one."""
        data, teacher = self.data, self.data.extras["teacher"]
        return Graph(rebuilt(teacher.user_vectors, teacher.item_vectors[data.items]), data.device, data.kernel)
