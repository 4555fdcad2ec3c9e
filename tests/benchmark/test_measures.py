import gzip
import json
import shutil

import MDAnalysisTests.datafiles
import numpy as np
import pytest
from proteins import (
    UBIQUITIN,
    helix,
    informed_prediction,
    moved_rigidly,
    pdb_text,
    records,
    touching_copies,
    ubiquitin,
    with_ligand,
    write_data,
)

import eigenfold_plugin as ef
from eigenfold_plugin.benchmark import setting
from eigenfold_plugin.benchmark.accuracy import complexes, seed_stability
from eigenfold_plugin.benchmark.timing import jobs, modes_and_comparison, speed, table
from eigenfold_plugin.cli import main
from eigenfold_plugin.folding import inference
from eigenfold_plugin.prepare.structure import from_records

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def measure(tmp_path, monkeypatch, sharp):
    monkeypatch.setattr(inference, "predict", lambda *_: sharp)

    def run(*arguments):
        (tmp_path / "out.json").unlink(missing_ok=True)
        assert main(["benchmark", *map(str, arguments), "--json", str(tmp_path / "out.json")]) == 0
        return json.loads((tmp_path / "out.json").read_text())

    return run


def write_set(folder, table, **structures):
    (folder / "references").mkdir(parents=True)
    for name, content in table.items():
        (folder / name).write_text(content.replace("SEQUENCE", ubiquitin().topology.sequences[0]))
    for name, atoms in structures.items():
        (folder / "references" / f"{name}.pdb.gz").write_bytes(
            gzip.compress(pdb_text(atoms).encode())
        )


def test_geometry(measure):
    figures = measure("geometry", UBIQUITIN)
    assert figures["d_residues"] == 0
    assert figures["Particles in OpenMM's amber14 system"] == 1231


def test_flexibility_sees_a_wrong_amplitude(measure, tmp_path):
    write_data(tmp_path / "data")
    figures = measure("flexibility", tmp_path / "data", "-g", "gnm")
    assert figures["Chains"] == 1
    assert figures["RMSF r, median"] > 0.7
    assert figures["RMSF over MD's, median"] < 0.6


def test_both_atom_builders_beat_the_ablation(measure):
    figures = measure("atoms", UBIQUITIN.parent)
    *trained, plain = (
        figures[f"From CA atoms, {each}: N, C, O RMSD (Å)"]
        for each in ("rotamers", "diffusion", "no network")
    )
    assert max(trained) < 0.6 < plain


def test_dockq_is_one_for_the_truth_and_falls_as_a_chain_leaves():
    dimer = from_records(touching_copies(), "")
    native = dimer.topology.to_slots(dimer.positions)[:, :14]
    leaving = (np.arange(152) >= 76)[:, None, None] * np.array([1.0, 0, 0])
    scores = [
        complexes.dockq(moved_rigidly(native + k * leaving, 0), native, 76) for k in (0, 3, 40)
    ]
    assert scores[0] == pytest.approx(1)
    assert 0.8 > scores[1] > 0.23 > 0.03 > scores[2]


def test_dimers_templates_and_alignments_are_scored_on_a_folder(measure, monkeypatch, tmp_path):
    dimer, (sequence,) = from_records(touching_copies(), ""), ubiquitin().topology.sequences
    (folder := tmp_path / "in").mkdir()
    (folder / "a.pdb").write_text(pdb_text(touching_copies()))
    (folder / "a.a3m").write_text(f">q\n{sequence}\n>r\nWW{sequence[2:]}\n")

    def predict(molecule, *_):
        n, is_helped = len(molecule.topology.tokens), molecule.templates or molecule.msa is not None
        return informed_prediction(
            dimer.trace[:n] * (1 if is_helped or n > 76 else [1, 1, 0.4]), 1.0
        )

    monkeypatch.setattr(inference, "predict", predict)
    assert measure("dimers", folder)["All: DockQ, mean"] > 0.5
    for name, title in (("templates", "The true structure"), ("alignments", "An alignment")):
        figures = measure(name, folder, "--limit", 1)
        assert figures[f"{title}: TM-score without"] < 0.8 < figures[f"{title}: TM-score with"]


def test_a_ligand_that_leaves_is_noticed(measure, monkeypatch, tmp_path):
    (tmp_path / "a.pdb").write_text(pdb_text(with_ligand(helix(), "MOL", ("C1", "O1"))))
    name, real = (
        "a: the worst ligand is in contact and free of overlap (%)",
        setting.Setting.generate,
    )
    assert measure("systems", tmp_path)[name] >= 95

    def leaving(*arguments):
        (ensemble := real(*arguments)).positions[::2, -2:] += 30
        return ensemble

    monkeypatch.setattr(setting.Setting, "generate", leaving)
    assert 45 <= measure("systems", tmp_path)[name] <= 50


def test_a_ligand_moves_about_as_much_as_its_b_factors_say(measure, tmp_path):
    shutil.copy(MDAnalysisTests.datafiles.CONECT, tmp_path / "protease.pdb")
    figures = measure("systems", tmp_path)
    crystal = figures["protease: ligands' motion over their sites', by B-factors"]
    assert crystal == pytest.approx(1, abs=0.05)
    assert figures["protease: the same in frames"] == pytest.approx(crystal, rel=0.25)


def test_the_table_times_both_routes_beside_a_peer(measure, monkeypatch):
    """pytest stands for a peer that is installed and fails."""
    pytest.importorskip("prody")
    monkeypatch.setattr(
        table, "JOBS", {"anm": jobs.JOBS["anm"]._replace(peers=("prody", "absent", "pytest"))}
    )
    record = measure("table", UBIQUITIN, "--limit", 1)
    ((job, size, api, memory, _, peer, command, *_),) = record["rows"]
    assert (job, size, peer) == ("20 ANM modes", 60, "prody")
    assert min(api, memory, command) > 0


def test_the_table_takes_a_folder_s_structures_and_only_the_jobs_that_suit(
    measure, monkeypatch, tmp_path
):
    (folder := tmp_path / "structures").mkdir()
    shutil.copy(UBIQUITIN, folder)
    monkeypatch.setitem(jobs.JOBS, "saxs", jobs.JOBS["saxs"]._replace(peers=()))
    record = measure("table", folder, "--jobs", "saxs", "ligand", "membrane")
    ((job, size, api, _, _, _, command, *_),) = record["rows"]
    assert (job, size, command) == ("SAXS of 100 frames", 76, None)
    assert api > 0


def test_folding_is_scored_on_the_resolved_residues(measure, tmp_path):
    gapped = [r for r in records(ubiquitin()) if r.number not in (1, 2, 30, 31, 32)]
    write_set(tmp_path / "cameo", {"targets.csv": "name,sequence\na,SEQUENCE\n"}, a=gapped)
    figures = measure("folding", tmp_path)
    assert figures["TM-score, mean"] > 0.97
    assert figures["RMSD, mean"] < 0.5


def test_two_states_that_differ_thermally_are_foreseen(measure, tmp_path):
    moved = ef.Molecule(
        name="",
        topology=ubiquitin().topology,
        positions=ef.generate(UBIQUITIN, 1, seed=1).positions[0],
    )
    for name in ("apo_holo", "fold_switch"):
        table = {"pairs.csv": "name,other,sequence\na,b,SEQUENCE\n"}
        write_set(tmp_path / name, table, a=records(ubiquitin()), b=records(moved))
    figures = measure("two-states", tmp_path)
    assert figures["Apo/holo: flexibility r, mean per target"] > 0.5
    assert figures["Fold switch: TM_ens, mean"] > 0.8


def test_speed_names_the_peers_that_it_lacks(measure, monkeypatch, capsys):
    monkeypatch.setattr(setting, "find_spec", lambda _: None)
    monkeypatch.setattr(speed, "_FROM_STRUCTURE", 2)
    monkeypatch.setattr(speed, "_FROM_SEQUENCE", 2)
    figures = measure("speed", UBIQUITIN)
    assert figures["Residues"] == 76
    assert "100 frames from the sequence (s)" in figures
    assert "prody is not installed" in capsys.readouterr().err


def test_simulations_rank_frames_that_are_the_same_above_the_anm(measure, ensemble, tmp_path):
    ensemble.write(tmp_path / "md")
    (tmp_path / "md" / "ensemble.xtc").rename(tmp_path / "md" / "best_1.xtc")
    figures = measure("simulations", tmp_path)
    assert (
        figures["best: RMSIP, ours"] == figures["Mean: RMSIP, ours"] > figures["Mean: RMSIP, ANM"]
    )


def test_simulations_may_be_gzipped_and_split_and_show_side_chains(measure, ensemble, tmp_path):
    ensemble.write(run := tmp_path / "run")
    (folder := tmp_path / "simulations").mkdir()
    for name in ("a", "b"):
        (folder / f"{name}.pdb.gz").write_bytes(gzip.compress((run / "best.pdb").read_bytes()))
        shutil.copy(run / "ensemble.xtc", folder / f"{name}.xtc")
    (folder / "systems.csv").write_text("name,split\na,train\nb,test\n")
    figures = measure("simulations", folder)
    assert {key.partition(":")[0] for key in figures} == {"b", "Mean"}
    assert 15 < figures["b: χ1 in another well (%), MD itself"] < 45
    assert figures["b: χ1 in another well, r by residue"] > 0.3


def test_modes_and_trajectories_are_timed_at_each_size(measure, monkeypatch):
    for name, value in (("_SIZES", (160,)), ("_N_TIMED_FRAMES", 6), ("_LENGTHS", (9,))):
        monkeypatch.setattr(modes_and_comparison, name, value)
    assert {"76 residues (s)", "160 residues (s)"} < measure("modes", UBIQUITIN).keys()
    assert measure("trajectory", UBIQUITIN)["Memory for 9 frames of the CA atoms (MB)"] > 0.1


def test_seeds_arerun_briefly_and_a_blow_up_counts(measure, monkeypatch, tmp_path):
    monkeypatch.setattr(seed_stability, "_N_STEPS", 10)
    (tmp_path / "in").mkdir()
    shutil.copy(UBIQUITIN, tmp_path / "in")
    ran, real = "Ran 2 ps with no NaN and no inverted centre (%)", seed_stability.run_briefly
    monkeypatch.setattr(
        seed_stability, "run_briefly", lambda seed: real(seed) if seed.share > 0.5 else None
    )
    figures = measure("seeds", tmp_path / "in")
    assert (figures["Seeds"], figures[ran]) == (2, 50)
    assert figures["Spread kept by relaxing, least"] == pytest.approx(1, abs=0.1)


def test_a_job_that_fails_is_named_and_costs_no_other_row(measure, monkeypatch, capsys):
    monkeypatch.setitem(jobs.JOBS, "anm", jobs.TimedJob("Fails", "modes absent.pdb"))
    monkeypatch.setitem(jobs.JOBS, "gnm", jobs.TimedJob("Works", None))
    record = measure("table", UBIQUITIN, "--limit", 1, "--jobs", "anm", "gnm")
    assert [row[0] for row in record["rows"]] == ["Works"]
    assert "absent.pdb: no such file" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "cause"), [("table", "there are: structure"), ("speed", "table")])
def test_a_wrong_choice_of_jobs_is_refused(name, cause, capsys):
    assert main(["benchmark", name, str(UBIQUITIN), "--jobs", "none"]) == 2
    assert cause in capsys.readouterr().err
