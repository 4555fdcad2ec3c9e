import dataclasses
import json
import shutil

import MDAnalysis
import numpy as np
import pytest
from openmm import app
from proteins import ROOT, amber_system, helix, records

import eigenfold_plugin as ef
from eigenfold_plugin.io.adapters.xtc import write_xtc
from eigenfold_plugin.molecule.confidence import Confidence
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.prepare.structure import from_records

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def awkward(chain="z"):
    """Two chains, one with a gap, a negative number and an insertion code."""
    first = [r for r in records(helix(), chain=chain) if not 9 <= r.number <= 12]
    first = [r._replace(number=2, insertion="A") if r.number == 3 else r for r in first]
    first = [r._replace(number=-4) if r.number == 1 else r for r in first]
    return from_records(first + records(helix("GASKG"), (14, 0, 0), chain="B"), "awkward")


def assert_same_tables(first, second, skip=()):
    np.testing.assert_array_equal(first.bonds, second.bonds)
    for table in ("atoms", "tokens"):
        for name, column in vars(getattr(first, table)).items():
            if name not in skip:
                np.testing.assert_array_equal(column, getattr(getattr(second, table), name))


@pytest.mark.parametrize(("chain", "suffix"), [("z", "pdb"), ("AA", "cif")])
def test_a_run_comes_back_whole_and_its_structure_runs_in_openmm(tmp_path, chain, suffix):
    original = ef.generate(awkward(chain), 3, seed=5)
    original.write(tmp_path)
    loaded = ef.load(tmp_path)
    assert_same_tables(loaded.topology, original.topology)
    np.testing.assert_allclose(loaded.positions, original.positions, atol=1e-3)
    np.testing.assert_array_equal(loaded.best, original.best)
    assert (loaded.kind, loaded.notices) == ("thermal", original.notices)
    assert loaded.provenance == original.provenance

    path = str(tmp_path / f"topology.{suffix}")
    assert_same_tables(sources.read(path).topology, original.topology)
    file = app.PDBFile(path) if suffix == "pdb" else app.PDBxFile(path)
    assert amber_system(file.topology, file.positions)[1].getNumParticles() > len(original.best)
    universe = MDAnalysis.Universe(path, tmp_path / "ensemble.xtc")
    np.testing.assert_allclose(universe.trajectory[2].positions, original.positions[2], atol=1e-3)


def test_scores_and_confidence_are_stored(tmp_path, ensemble):
    pae = np.random.default_rng(0).uniform(0, 30, (76, 76))
    confidence = Confidence(plddt=np.linspace(20, 95, 76), pae=pae, pde=pae.T, resolved=np.ones(76))
    dataclasses.replace(ensemble, confidence=confidence, ranker=lambda: np.arange(20)).write(
        tmp_path
    )
    loaded = ef.load(tmp_path)
    np.testing.assert_array_equal(loaded.ranked().positions, loaded.positions[::-1])
    np.testing.assert_array_equal(loaded.confidence.pde, pae.T)
    (entry,) = json.loads((tmp_path / "pae.json").read_text())
    np.testing.assert_allclose(entry["predicted_aligned_error"], pae, atol=0.006)
    alphas = MDAnalysis.Universe(tmp_path / "best.pdb").select_atoms("name CA")
    np.testing.assert_allclose(alphas.tempfactors, confidence.plddt, atol=0.006)
    assert (tmp_path / "confidence.png").read_bytes().startswith(b"\x89PNG")

    ensemble.write(tmp_path, overwrite=True)
    assert not (tmp_path / "pae.json").exists()


def test_nothing_is_replaced_unasked(tmp_path, ensemble):
    (tmp_path / "topology.pdb").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    for overwrite in (False, True):
        with pytest.raises(ef.InputError, match="never overwritten"):
            ensemble.write(tmp_path, overwrite=overwrite)
    assert (tmp_path / "topology.pdb").read_text() == "mine"
    (tmp_path / "topology.pdb").unlink()
    ensemble[:2].write(tmp_path)
    with pytest.raises(ef.InputError, match="overwrite"):
        ensemble.write(tmp_path)
    ensemble.write(tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(ef.load(tmp_path)) == 20


def test_a_failed_write_leaves_things_as_they_were(tmp_path, ensemble, monkeypatch):
    ensemble.write(tmp_path / "old")
    before = {path: path.read_bytes() for path in (tmp_path / "old").iterdir()}

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez_compressed", full_disk)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="space"):
            ensemble.ranked().write(tmp_path / name, overwrite=True)
    assert {path: path.read_bytes() for path in (tmp_path / "old").iterdir()} == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("ensemble.xtc", lambda content: content[: len(content) // 2], "damaged"),
        ("ensemble.xtc", lambda _: b"", "damaged"),
        ("ensemble.xtc", lambda _: b"no trajectory" * 99, "damaged"),
        ("tables.npz", lambda content: content[:99], "damaged"),
        ("run.json", lambda _: b"[]", "damaged"),
        ("run.json", lambda _: b"[" * 100_000, "damaged"),
        ("run.json", lambda content: content.replace(b'"kind"', b'"sort"'), "damaged"),
        ("tables.npz", lambda _: b"", "damaged"),
        ("run.json", lambda content: content.replace(b'version": 4', b'version": 99'), "newer"),
    ],
)
@pytest.mark.parametrize("folder", ["run", "Läufe 試験"])
def test_a_damaged_run_is_refused(tmp_path, ensemble, name, damage, cause, folder):
    ensemble.write(run := tmp_path / folder)
    np.testing.assert_allclose(ef.load(run).positions, ensemble.positions, atol=1e-3)
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(ef.InputError, match=cause):
        ef.load(run)


@pytest.mark.parametrize("folder", ["run", "Läufe 試験"])
@pytest.mark.parametrize(
    ("kept", "cause"), [(np.s_[:1], "frames are missing"), (np.s_[:, 1:], "another molecule")]
)
def test_frames_that_were_replaced_are_refused(tmp_path, ensemble, folder, kept, cause):
    ensemble.write(run := tmp_path / folder)
    write_xtc(run / "ensemble.xtc", ensemble.positions[kept])
    with pytest.raises(ef.InputError, match=cause):
        ef.load(run)


def test_a_run_of_format_version_1_opens_whole():
    run = ef.load(ROOT / "tests" / "ensemble" / "run_v1")
    assert run.topology.sequences == ["MKCLW", "GSAE"]
    assert (run.kind, run.provenance["seed"], len(run.notices)) == ("predicted", 0, 2)
    np.testing.assert_allclose(run.positions[1, -1], [2.660, -0.860, 7.670], atol=2e-3)
    np.testing.assert_allclose(run.scores, [721.610, 723.154], atol=1e-3)
    assert run.confidence.plddt[0] == pytest.approx(46.347, abs=1e-3)


@pytest.mark.parametrize("version", [2, 3])
def test_later_runs_open_with_the_atoms_and_frames_of_their_own_files(version, tmp_path):
    """Their peptide has a declared state and a ligand, and was read with `keep="HYP"`."""
    shutil.copytree(ROOT / "tests" / "ensemble" / f"run_v{version}", old := tmp_path / "old")
    stored = MDAnalysis.Universe(old / "topology.pdb", old / "ensemble.xtc")
    (run := ef.load(old)).write(tmp_path / "new")
    for ensemble in (run, ef.load(tmp_path / "new")):
        opened = ensemble.to_universe()
        assert opened.atoms.names.tolist() == stored.atoms.names.tolist()
        assert opened.atoms.resnames.tolist() == stored.atoms.resnames.tolist()
        np.testing.assert_allclose(ensemble.positions[1], stored.trajectory[1].positions, atol=2e-3)
        assert opened.bonds.values().max() < 1.7
        assert (ensemble.provenance["seed"], ensemble.frame_weights.tolist()) == (0, [0.5, 0.5])
        assert "LYN" in ensemble.topology.tokens.state


@pytest.mark.parametrize("seed", range(12))
def test_damage_anywhere_in_the_tables_is_refused_or_harmless(tmp_path, ensemble, seed):
    ensemble[:2].write(tmp_path)
    content = bytearray((tmp_path / "tables.npz").read_bytes())
    start = np.random.default_rng(seed).integers(len(content) - 8)
    content[start : start + 8] = b"\xff" * 8
    (tmp_path / "tables.npz").write_bytes(content)
    try:
        np.testing.assert_array_equal(ef.load(tmp_path).best, ensemble.best)
    except ef.InputError as error:
        assert "damaged" in str(error)
