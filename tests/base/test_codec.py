"""The stored form."""

import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

import recray
from recray.base import codec

DTYPES = st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(ARRAYS, max_size=4), st.lists(st.text(max_size=5), max_size=3))
def test_arrays_come_back_as_the_library_reads_them(values, texts):
    content = codec.encode({"values": values, "texts": np.array(texts, object)})
    found, reference = codec.decode(content), safetensors.numpy.load(content)
    assert found["texts"].tolist() == texts
    for number, array in enumerate(found["values"]):
        np.testing.assert_array_equal(array, values[number], strict=True)
        np.testing.assert_array_equal(array, reference[str(number)], strict=True)
        assert array.flags.aligned and array.flags.writeable


def test_a_transposed_matrix_keeps_its_values():
    matrix = sparse.csr_array(np.triu(np.arange(9.0).reshape(3, 3))).T
    np.testing.assert_array_equal(codec.decode(codec.encode(matrix)).toarray(), matrix.toarray())


@pytest.mark.parametrize("content", [b"", b"\xff" * 40, codec.encode(np.arange(9))[:-8], safetensors.numpy.save({})])
def test_other_content_is_refused(content):
    with pytest.raises(recray.InputError, match="a file is damaged"):
        codec.decode(content, "a file")


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(codec, "FORMAT", codec.FORMAT + 1)
    content = codec.encode([1])
    monkeypatch.undo()
    with pytest.raises(recray.InputError, match="newer recray"):
        codec.decode(content)


def test_only_recrays_own_modules_are_imported_for_a_record(monkeypatch):
    imported = []
    monkeypatch.setattr(codec.importlib, "import_module", imported.append)
    for module in ("recray.models.later", "elsewhere", "recray.__main__"):
        header = {"format": 2, "value": {"record": "Later", "fields": {}}, "modules": {"Later": module}}
        with pytest.raises(recray.InputError, match="holds a Later"):
            codec.decode(safetensors.numpy.save({"0": np.ones(1)}, {"recray": json.dumps(header)}))
    assert imported == ["recray.models.later"]
