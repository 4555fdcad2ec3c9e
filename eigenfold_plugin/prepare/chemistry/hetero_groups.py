"""What goes with a protein: nucleic acids, ligands and bound ions."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from eigenfold_plugin.molecule import geometry, naming, periodic, residues
from eigenfold_plugin.molecule.contacts import COORDINATION, TOUCHING, is_metal
from eigenfold_plugin.molecule.records import Contents, Residue
from eigenfold_plugin.molecule.sequence import chain_ids
from eigenfold_plugin.molecule.topology import Molecule, Topology, assemble
from eigenfold_plugin.molecule.topology.bond_graph import both_ways
from eigenfold_plugin.prepare.chemistry.residue_bonds import BondFinder, ResidueAtoms, read_atoms

ADDITIVES = frozenset(
    """SO4 SUL PO4 NO3 SCN AZI CO3 BCT NH4 CAC ACT ACY FMT CIT FLC TLA TAR MLI MLA SIN GOL EDO PGO
    PGR BU1 BU3 HEZ MPD MRD EOH MOH IPA ACN CCN DMS DMF DIO URE GAI IMD BME DTT DTU TRS EPE MES
    MPO BTB B3P NHE CXS BCN PEG PGE PG4 PG0 PG6 1PE 2PE P6G PE4 PE8 P33 7PE 12P
    15P XPE UNX""".split()
)
LIPIDS = frozenset(
    """POPC POPE POPG POPS POPA POPI DOPC DOPE DOPG DOPS DPPC DPPE DPPG DMPC DMPE DMPG DLPC DLPE
    DSPC SAPI PSM TOCL CHL CHL1 CHOL CLR Y01 PA PC PE PS OL PCW PC1 POV 3PE PEE PGV PLY OLC OLB BOG
    BNG LDA LMT LMN DMU C8E SDS DPC""".split()
)
# In Å: a phosphodiester bond, the span of one that lacks an atom, and any covalent bond.
_PHOSPHATE_LINK, _ACROSS_MISSING_ATOM, _BONDED = 2.4, 4.2, 1.9
_CENTRES = ("C1'", "C4'", "C3'", "C5'", "N1", "P")

_Run = list[ResidueAtoms]
"""A strand's nucleotides, or any other residue alone."""


def _is_clutter(residue: Residue) -> bool:
    name = residue.first.residue
    # A free amino acid has an OXT. One with none is a stray bit of a chain.
    if naming.standard_residue(name) or name in naming.STAND_INS:
        return not any("OXT" in atoms for atoms in residue.conformers.values())
    is_chlorophyll = any("MG" in atoms for atoms in residue.conformers.values())
    return name in naming.CAPS or name in ADDITIVES or (name in LIPIDS and not is_chlorophyll)


def _declared_partners(protein: Molecule, contents: Contents) -> set[int]:
    """The records that the source declares bonded to the protein, at a covalent distance."""
    is_protein = np.zeros(len(contents.records) + 1, bool)
    is_protein[protein.origin] = True
    pairs = both_ways(contents.bonds[is_protein[contents.bonds].sum(1) == 1])
    records, pairs = contents.records, pairs[is_protein[pairs[:, 0]]]
    points = np.array([records[row].position for row in pairs.ravel().tolist()]).reshape(-1, 2, 3)
    return set(pairs[geometry.distance(points[:, 0], points[:, 1]) < _BONDED, 1].tolist())


def _name_nucleotides(found: Sequence[ResidueAtoms]) -> None:
    """Give nucleotides the PDB's names. Where a name leaves the sugar open, the chain decides."""
    bases = [(x, base) for x in found if (base := naming.nucleotide_base(x.name, x.names.tolist()))]
    for each, _ in bases:
        each.names = np.array([naming.nucleotide_atom(name) for name in each.names.tolist()])
    ribose = {x.residue.first.chain for x, base in bases if "O2'" in x.names or base == "U"}
    ribose -= {x.residue.first.chain for x, base in bases if base == "T" and x.name[0] != "D"}
    for each, base in bases:
        is_deoxy = each.name[0] == "D" or base == "T" or each.hydrogens.any()
        is_ribose = each.name[0] == "R" or each.residue.first.chain in ribose
        each.name = base if "O2'" in each.names or (is_ribose and not is_deoxy) else f"D{base}"


def _is_nucleotide(found: ResidueAtoms) -> bool:
    names = found.names.tolist()
    return naming.is_standard_nucleotide(found.name) and bool(
        naming.nucleotide_base(found.name, names)
    )


def _follows(last: ResidueAtoms, new: ResidueAtoms) -> bool:
    """Whether a phosphodiester bond leads from one nucleotide, modified or not, to the next."""
    if not all(_is_nucleotide(each) or "C1'" in each.names for each in (last, new)):
        return False
    if len(oxygen := last.at("O3'")) and len(phosphorus := new.at("P")):
        return bool(geometry.distance(oxygen[0], phosphorus[0]) < _PHOSPHATE_LINK)
    lengths = geometry.distance(last.at("O3'", "C3'")[:, None], new.at("P", "O5'", "C5'"))
    is_next = new.residue.first.number - last.residue.first.number == 1
    is_next &= new.residue.first.part == last.residue.first.part
    is_standard = _is_nucleotide(last) and _is_nucleotide(new)
    return is_next and is_standard and lengths.min(initial=np.inf) < _ACROSS_MISSING_ATOM


def _runs(found: Sequence[ResidueAtoms], box: np.ndarray | None) -> Iterator[_Run]:
    """Strands, each made whole, and every other residue alone."""
    run: _Run = []
    for each in found:
        moved = each
        if run and box is not None:
            points = np.vstack([run[-1].positions[-1:], each.positions])
            moved = replace(each, positions=periodic.unwrap(points, box)[1:])
        if (
            run
            and run[-1].residue.first.chain == each.residue.first.chain
            and _follows(run[-1], moved)
        ):
            run.append(moved)
            continue
        yield from [run] * bool(run)
        run = [each]
    yield from [run] * bool(run)


def _is_strand(run: _Run) -> bool:
    return len(run) > 1 or _is_nucleotide(run[0])


def _find_bound(
    runs: list[_Run], protein: Molecule, box: np.ndarray | None, keep: Collection[str]
) -> list[_Run]:
    """The strands, the ligands that touch or hang on something kept, and the metal ions held."""
    present = np.isfinite(protein.coordinates()[:, 0])
    points, elements = [protein.coordinates()[present]], [protein.topology.atoms.element[present]]
    stages = [0 if _is_strand(run) else 1 + (len(run[0].rows) == 1) for run in runs]
    kept: set[int] = set()

    def take(stage: int, reach: float) -> bool:
        """Keep what is bound now. Returns whether there was any."""
        waiting = [
            index for index, each in enumerate(stages) if each == stage and index not in kept
        ]
        if not waiting:
            return False
        known, count = np.concatenate(points), len(kept)
        search = geometry.Neighbours(known)
        polar = known[np.concatenate(elements) != "C"] if stage == 2 else known[:0]
        for index, run in ((index, runs[index]) for index in waiting):
            own = np.concatenate([each.positions for each in run])
            shift = np.zeros(3) if box is None else periodic.nearest_image(own, search, box)[1]
            is_bound = stage == 0 or bool(search.reaches(own + shift, reach).any())
            if stage == 2 and is_bound:
                least = 3 if run[0].elements[0] in ("Li", "Na", "K", "Rb", "Cs") else 2
                n_held = (geometry.distance(polar, own[0] + shift) <= reach).sum()
                is_bound = bool(is_metal(run[0].elements)[0] and n_held >= least)
            if is_bound or run[0].name in keep:
                kept.add(index)
                for each in run:
                    each.positions = each.positions + shift
                points.append(own + shift)
                elements.extend(each.elements for each in run)
        return len(kept) > count

    take(0, np.inf)
    take(1, TOUCHING)
    take(1, TOUCHING)  # A ligand may touch only another.
    while take(1, _BONDED):  # A glycan is kept to its last sugar.
        pass
    take(2, COORDINATION + 0.2)
    return [runs[index] for index in sorted(kept)]


def _free_metal_ligands(topology: Topology, positions: np.ndarray) -> Topology:
    """The topology with no hydrogen left on a sulfur or nitrogen that holds a metal."""
    state, metals = (
        topology.residues.state.astype("U3"),
        positions[is_metal(topology.atoms.element)],
    )
    for name, atom, freed in (("CYS", "SG", "CYM"), ("HIS", "NE2", "HID"), ("HIS", "ND1", "HIE")):
        kind = residues.NAMES.index(name)
        tokens = np.flatnonzero((topology.types == kind) & ~topology.is_modified)
        places = positions[
            topology.atom_index[tokens, residues.AMINO_ACIDS[kind].atoms.index(atom)]
        ]
        holds = (geometry.distance(places[:, None], metals) < COORDINATION - 0.2).any(1)
        rows = topology.tokens.residue[tokens[holds]]
        state[rows[state[rows] == ""]] = freed
    return replace(topology, residues=replace(topology.residues, state=state))


def _join(protein: Molecule, runs: list[_Run], finder: BondFinder) -> Molecule:
    """The protein, then a token for each nucleotide and for each other atom."""
    table, found = protein.topology.residues, [each for run in runs for each in run]
    free = chain_ids({*table.chain.tolist(), *(each.residue.first.chain for each in found)})
    taken = set(
        zip(table.chain.tolist(), table.number.tolist(), table.insertion.tolist(), strict=True)
    )
    parts, steps, count = [], [], len(protein.topology.atoms)
    for run in runs:
        firsts, is_strand, oxygen = [each.residue.first for each in run], _is_strand(run), -1
        labels = {(first.chain, first.number, first.insertion) for first in firsts}
        chain = firsts[0].chain if firsts[0].chain and taken.isdisjoint(labels) else next(free)
        taken |= labels
        for each in run:
            placed = each.names.tolist()
            if _is_nucleotide(each):
                finder.connect_nucleotide(each)
            else:
                finder.connect(each, complete=is_strand)
            names, is_centre = each.names.tolist(), np.ones(len(each.names), bool)
            if is_strand:
                each.hydrogens *= not _is_nucleotide(each)
                centre = next((placed.index(name) for name in _CENTRES if name in placed), 0)
                is_centre = np.arange(len(names)) == centre
                steps += [(oxygen, count + names.index("P"))] if oxygen >= 0 else []
                oxygen = count + names.index("O3'") if "O3'" in names else -1
            kind, original = "nucleotide" if is_strand else "ligand", each.residue.first.residue
            parts.append(each.to_part(is_centre, kind=kind, chain=chain, original=original))
            count += len(names)
    topology, rows = assemble(protein.topology, *parts, bonds=steps)
    positions = np.concatenate([protein.coordinates(), *(each.positions for each in found)])[rows]
    origin = np.concatenate([protein.origin, *(each.rows for each in found)])[rows]
    topology = _free_metal_ligands(topology, positions)
    return replace(protein, topology=topology, positions=positions, origin=origin)


def attach_hetero_groups(
    protein: Molecule,
    others: Sequence[Residue],
    contents: Contents,
    finder: BondFinder,
    *,
    box: np.ndarray | None,
    keep: Collection[str],
    loners: Collection[int],
) -> tuple[Molecule, list[Residue]]:
    """Add to `protein` what belongs to it among the `others`, and return the rest beside it.

    Residues named in `keep` always belong. Those whose `id` is in `loners` count as ligands.
    """
    partners, found = _declared_partners(protein, contents), []
    for each in others:
        if each.first.residue in naming.NO_SOLUTE and each.first.residue not in keep:
            continue
        name, atoms = each.choose(contents.records)
        is_wanted = name in keep or id(each) in loners or not partners.isdisjoint(atoms.values())
        if is_wanted or not _is_clutter(each):
            found.append(read_atoms(each, name, atoms, contents.records, protein.name, box))
    found = [each for each in found if len(each.rows)]
    _name_nucleotides(found)
    runs = _find_bound(list(_runs(found, box)), protein, box, keep) if found else []
    kept = {id(each.residue) for run in runs for each in run}
    left_out = [each for each in others if id(each) not in kept]
    return _join(protein, runs, finder) if runs else protein, left_out
