"""The seeds themselves, and their files."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from eigenfold_plugin import __version__
from eigenfold_plugin.ensemble.result_folder import staged
from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.io.tables import json_text
from eigenfold_plugin.seeds.blueprint import Blueprint
from eigenfold_plugin.seeds.checks import Check
from eigenfold_plugin.seeds.engines.formats import check_formats
from eigenfold_plugin.seeds.engines.structure_files import (
    format_ranges,
    label_for_gromacs,
    make_template,
)

FILES = ("seeds.json",)
HEADER = ("Seed", "Frame", "Share", "Energy (kJ/mol)", "Moved (Å)")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Seed:
    """A starting point for one simulation.

    Attributes
    ----------
    topology : openmm.app.Topology
        The same for all seeds.
    state : openmm.State
        The positions and the box.
    system_xml : str
        The serialised System, which all seeds share. `system` is this seed's own copy.
    frame : int
        Which of the ensemble's frames it is.
    share : float
        The share of the frames that it stands for. This is no population.
    check : Check
        What was measured after relaxing.

    Examples
    --------
    >>> helix = ef.read("examples/ubiquitin.pdb", select="resid 23:28")
    >>> seed = ef.md_seeds(helix, 1, seed=0)[0]
    >>> len(seed.positions) == seed.system.getNumParticles() == seed.topology.getNumAtoms()
    True
    """

    topology: app.Topology
    state: openmm.State
    system_xml: str
    frame: int
    share: float
    check: Check

    def __repr__(self) -> str:
        return f"<Seed: frame {self.frame}, {self.topology.getNumAtoms():,} atoms>"

    @cached_property
    def positions(self) -> unit.Quantity:
        """The relaxed positions, (atoms, 3), as an OpenMM Quantity in nm."""
        return self.state.getPositions()

    @cached_property
    def system(self) -> openmm.System:
        """This seed's own copy of the System, with no restraint. Changes to it are written."""
        return openmm.XmlSerializer.deserialize(self.system_xml)

    def _current_xml(self) -> str:
        is_open = "system" in vars(self)
        return openmm.XmlSerializer.serialize(self.system) if is_open else self.system_xml


class Seeds(list[Seed]):
    """A list of `Seed` that share one topology, as `md_seeds` returns it.

    Attributes
    ----------
    notices : tuple of str
        What was done to the input, in words.
    settings : mapping
        The settings that made them.
    summary : mapping
        What was decided for all of them, such as each ligand's SMILES and charge.
    membrane : bool
        Whether they lie in a bilayer.

    Examples
    --------
    >>> helix = ef.read("examples/ubiquitin.pdb", select="resid 23:28")
    >>> seeds = ef.md_seeds(helix, 2, seed=0)
    >>> len(seeds), seeds.settings["solvent"]
    (2, 'implicit')
    """

    def __init__(
        self,
        seeds: Sequence[Seed],
        blueprint: Blueprint,
        notices: Sequence[str],
        settings: Mapping[str, Any],
        *,
        inputs: Collection[Path] = (),
        flexible_system: Callable[[Blueprint], openmm.System],
        membrane: bool = False,
        summary: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(seeds)
        self.notices, self.settings = tuple(notices), settings
        self.summary, self.membrane = dict(summary or {}), membrane
        self._blueprint, self._inputs, self._flexible_system = blueprint, inputs, flexible_system

    def rows(self) -> list[tuple[str, int, float, float, float]]:
        """The table of the seeds.

        Returns
        -------
        list of tuple
            For each seed: its name, frame, share, energy in kJ/mol, and the RMSD in Å by which
            relaxing moved its heavy atoms.

        Examples
        --------
        >>> helix = ef.read("examples/ubiquitin.pdb", select="resid 23:28")
        >>> [row[0] for row in ef.md_seeds(helix, 2, seed=0).rows()]
        ['seed_1', 'seed_2']
        """
        width = len(str(len(self)))
        return [
            (f"seed_{count:0{width}}", seed.frame, seed.share, seed.check.energy, seed.check.moved)
            for count, seed in enumerate(self, 1)
        ]

    def write(
        self,
        folder: str | os.PathLike[str],
        formats: str | Iterable[str] = ("openmm",),
        *,
        overwrite: bool = False,
    ) -> None:
        """Write each seed's structure, and what each engine needs to run it.

        Parameters
        ----------
        folder : path
            It is made if need be. Its files appear together or not at all.
        formats : str or list of str
            Any of ``"openmm"`` (a System and a State for each seed, and run_md.py), ``"gromacs"``
            (topol.top, .gro and .mdp files) and ``"amber"`` (system.prmtop, .rst7 and .mdin files,
            and PDB files for tleap). The last two need a periodic box.
        overwrite : bool
            Replace the seeds that are there. Other files, such as trajectories, always stay.

        Raises
        ------
        InputError
            If an exported topology would have another energy than the seeds' System.

        Examples
        --------
        >>> helix = ef.read("examples/ubiquitin.pdb", select="resid 23:28")
        >>> ef.md_seeds(helix, 2, seed=0).write("seeds", formats=["openmm"])
        """
        topology = self[0].topology
        formats = check_formats(formats, topology.getPeriodicBoxVectors() is not None)
        named = {row[0]: seed for row, seed in zip(self.rows(), self, strict=True)}
        frames = {name: angstrom(seed.state.getPositions(True)) for name, seed in named.items()}
        template = make_template(
            topology, label_for_gromacs(topology, self._blueprint.names), self._blueprint.places
        )
        with staged(folder, FILES[0], overwrite=overwrite, inputs=self._inputs) as stage:
            self._export([each for each in formats if each != "openmm"], frames, stage)
            for name, seed in named.items():
                texts = {template.suffix: template.format(frames[name])}
                if "openmm" in formats:
                    texts["system.xml"] = seed._current_xml()
                    texts["state.xml"] = openmm.XmlSerializer.serialize(seed.state)
                for suffix, text in texts.items():
                    (stage / f"{name}.{suffix}").write_text(text, "utf-8")
            if "openmm" in formats:
                script = resources.files(__package__).joinpath("engines", "run_md.py")
                (stage / "run_md.py").write_bytes(script.read_bytes())
            (stage / FILES[0]).write_text(json_text(self._record(named, formats)), "utf-8")

    def _export(self, engines: Sequence[str], frames: dict[str, np.ndarray], stage: Path) -> None:
        if not engines:
            return
        from eigenfold_plugin.seeds.engines import amber, export, gromacs

        job = export.Export(
            blueprint=self._blueprint,
            flexible_system=self._flexible_system,
            frames=frames,
            box=angstrom(self[0].state.getPeriodicBoxVectors(True)),
            is_membrane=self.membrane,
        )
        # A caller may have changed any seed's System, and one topology must stand for them all.
        distinct = {seed._current_xml(): seed for seed in self}
        expected = [
            (seed, export.measure(openmm.XmlSerializer.deserialize(xml), seed.state))
            for xml, seed in distinct.items()
        ]
        for engine in engines:
            written = {"gromacs": gromacs, "amber": amber}[engine].write_files(job, stage)
            for seed, measures in expected:
                export.check_energy(engine, export.measure(written, seed.state), measures)

    def _record(self, named: Mapping[str, Seed], formats: Sequence[str]) -> dict[str, Any]:
        return {
            "version": __version__,
            "settings": self.settings,
            "formats": formats,
            "seeds": [
                {"name": name, "frame": seed.frame, "share": seed.share, "check": vars(seed.check)}
                for name, seed in named.items()
            ],
            **self.summary,
            "notices": self.notices,
            "membrane": self.membrane,
            "restrained": format_ranges(np.unique(self._blueprint.places) + 1),
        }

    def _repr_html_(self) -> str:
        from eigenfold_plugin.report import page

        return page.paragraphs(self.notices) + page.table(HEADER, self.rows())
