"""Builds hpcrun-rs from the repository that this recipe is in."""

from pathlib import Path

from spack.package import Prefix, Spec, depends_on, mkdirp, version, which
from spack_repo.builtin.build_systems.generic import Package


class HpcrunRs(Package):  # type: ignore[misc]
    """A sampling profiler for MPI and OpenMP programs that needs no rebuild and no root."""

    git = Path(__file__).resolve().parents[5].as_uri()

    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("rust@1.88:", type="build")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        cargo = which("cargo", required=True)
        cargo("install", "--locked", "--no-track", "--path", ".", "--root", prefix)
        mkdirp(prefix.share.man.man1)
        which("hpcrun-rs", path=prefix.bin, required=True)("__manual", prefix.share.man.man1)
