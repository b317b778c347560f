"""GraphRAG-IRL's graph of items, categories and concepts, and its text index. Any part may be empty."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.data.interactions import row_ids
from recray.data.window import CATEGORY_SEPARATOR, Window
from recray.models.item_item import neighbour_count
from recray.models.products import to_csr, top_product
from recray.models.scorer import Rules

TOP_TAGS = 5
MIN_SHARED_CONCEPTS = 2
COMMON = 1000  # a term or concept on more items than this finds no neighbours: that search would be quadratic


@record
class Knowledge:
    """What the catalogue and the tags say about the items."""

    categories: sparse.csr_array  # items x categories, the commonest first
    category_names: np.ndarray
    concepts: sparse.csr_array  # items x concepts
    top_tags: np.ndarray  # each item's commonest concepts, as text
    text: sparse.csr_array  # items x terms: TF-IDF rows of unit length
    links: sparse.csr_array  # items x items: the number of shared concepts, where it is two or more


def _counts(items: Iterable[int], words: list[str], n_items: int, least: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Items x the words that are used `least` times or more, the commonest first; and those words."""
    uses = Counter(words)
    names = sorted((word for word in uses if uses[word] >= least), key=lambda word: (-uses[word], word))
    column_of = {name: column for column, name in enumerate(names)}
    cells = [(item, column_of[word]) for item, word in zip(items, words, strict=True) if word in column_of]
    rows, columns = np.array(cells, np.int32).reshape(-1, 2).T
    matrix = sparse.csr_array((np.ones(len(cells), np.float32), (rows, columns)), shape=(n_items, len(names)))
    return matrix, np.array(names, object)


def _top_tags(concepts: sparse.csr_array, names: np.ndarray) -> np.ndarray:
    by_count = concepts.indices[np.lexsort((concepts.indices, -concepts.data, row_ids(concepts)))]
    top_tags = np.full(concepts.shape[0], "", object)
    for item in np.flatnonzero(np.diff(concepts.indptr)):
        own = by_count[concepts.indptr[item] : concepts.indptr[item + 1]]
        top_tags[item] = ", ".join(names[own[:TOP_TAGS]])
    return top_tags


def _tfidf(texts: list[str]) -> sparse.csr_array:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and not needed to serve

    try:
        return sparse.csr_array(TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32).fit_transform(texts))
    except ValueError:  # no word occurs twice
        return sparse.csr_array((len(texts), 0), dtype=np.float32)


def similar_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row's nearest other rows by inner product."""
    count = matrix.shape[0]
    rare = matrix[:, np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]) <= COMMON)]
    others = Rules(sparse.eye_array(count, format="csr"))
    return to_csr(top_product(rare, rare.T.tocsr(), min(neighbour_count(count), 100), others), count)


def build_knowledge(window: Window, min_tag_count: int) -> Knowledge:
    """That of a `window`'s items. A tag becomes a concept once it is used `min_tag_count` times."""
    n_items = window.events.n_items
    listed = [(i, name) for i, text in enumerate(window.categories) for name in text.split(CATEGORY_SEPARATOR) if name]
    categories, category_names = _counts((i for i, _ in listed), [name for _, name in listed], n_items, 1)
    concepts, concept_names = _counts(window.tag_items, list(window.tag_words), n_items, min_tag_count)
    top_tags = _top_tags(concepts, concept_names)
    categories.data[:], concepts.data[:] = 1, 1
    links = similar_rows(concepts)
    links.data[links.data < MIN_SHARED_CONCEPTS] = 0
    links.eliminate_zeros()
    text = _tfidf([" ".join(parts) for parts in zip(window.titles, window.categories, top_tags, strict=True)])
    return Knowledge(categories, category_names, concepts, top_tags, text, links)
