"""Stage results: found again, redone when damaged, and mapped."""

import hashlib
import mmap
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

import recray
from recray import store as store_module
from recray.base.files import Location
from recray.base.parallel import compiled
from recray.store import Entry, Store

LARGE = np.arange(1, 2**18, dtype=np.float64)


def zero_a_page(file):
    with open(file, "r+b") as stream:
        stream.seek(4096)
        stream.write(bytes(4096))


def manifest_of(file):
    return Path(file).with_suffix(".json")


DAMAGE = {
    "zeroed": zero_a_page,
    "cut": lambda file: Path(file).write_bytes(Path(file).read_bytes()[:100]),
    "deleted": lambda file: Path(file).unlink(),
    "empty manifest": lambda file: manifest_of(file).write_text("{}"),
    "list for a manifest": lambda file: manifest_of(file).write_text("[]"),
    "binary manifest": lambda file: manifest_of(file).write_bytes(b"\xff\xfe\x00"),
    "manifest that points outside": lambda file: manifest_of(file).write_text('{"file": "../x", "digest": ""}'),
}


@pytest.fixture
def store(tmp_path):
    return Store(Location.of(tmp_path))


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


def test_a_stage_is_built_once_for_its_inputs(store):
    built = []
    for inputs in (1, 1, 2):
        store.stage("stage", inputs, lambda inputs=inputs: built.append(inputs) or [inputs])
    assert built == [1, 2]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_result_is_refused_and_redone(store, damage):
    ref = store.stage("stage", 1, lambda: LARGE)
    entry = store.entry("stage", 1)
    assert entry.find()
    DAMAGE[damage](ref.file.path)
    assert entry.find() is None
    with pytest.raises(recray.InputError, match=f"{Path(ref.file.path).stem}.* is (damaged|missing)"):
        entry.newest()
    np.testing.assert_array_equal(store.stage("stage", 1, lambda: LARGE).get(), LARGE)


def test_another_process_checks_what_it_is_sent(store):
    ref = store.put("value", LARGE)
    zero_a_page(ref.file.path)
    with pytest.raises(recray.InputError, match="damaged"):
        pickle.loads(pickle.dumps(ref)).get()


def test_a_file_is_hashed_once(store, monkeypatch):
    monkeypatch.setattr(store_module, "SETTLED_NS", 0)
    store.stage("stage", 1, lambda: LARGE)
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *given: hashed.append(1) or file_digest(*given))
    for _ in range(3):
        store.entry("stage", 1).require().get()
    assert len(hashed) == 1


def test_large_results_are_mapped_and_libraries_accept_them(store):
    @compiled
    def clear_first(values):
        values[0] = 0

    ref = store.stage("stage", 1, lambda: [LARGE, sparse.eye_array(1000, format="csr")])
    values, matrix = ref.get()
    assert all(map(is_mapped, (values, matrix.data, matrix.indices)))
    assert (torch.from_numpy(values).sum(), (matrix @ matrix).sum()) == (LARGE.sum(), 1000)
    clear_first(values)
    assert (values[0], store.entry("stage", 1).require().get()[0][0]) == (0, 1)


@pytest.mark.parametrize("killed_at", range(3))
def test_values_saved_together_appear_together(tmp_path, monkeypatch, killed_at):
    entry = Entry(Location.of(tmp_path))
    entry.save(["old"], beside={"histories": ["old"]})
    write, calls = Location.write, iter(range(3))

    def dying(file, content):
        if next(calls) == killed_at:
            raise KeyboardInterrupt
        write(file, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "write", dying)
        entry.save(["new"], replace=True, beside={"histories": ["new"]})
    assert entry.newest().get() == entry.newest().beside["histories"].get() == ["old"]
    entry.save(["new"], replace=True, beside={"histories": ["new"]})
    assert entry.newest().get() == entry.newest().beside["histories"].get() == ["new"]
    assert len(entry.folder.files()) == 3


def test_publishing_copies_once_and_mends_damage(store, tmp_path):
    source = store.entry("model").save([1], beside={"histories": LARGE})
    published = Entry(Location.of(tmp_path / "model"))
    first = published.publish(source)
    assert published.publish(source).file == first.file
    zero_a_page(first.beside["histories"].file.path)
    published.publish(source)
    np.testing.assert_array_equal(published.newest().beside["histories"].get(), LARGE)
