"""The flags of `verify` and `bench`, and what they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from kvbench.core.errors import UsageError
from kvbench.report import junit
from kvbench.report.conclusion import Conclusion
from kvbench.report.known import Known
from kvbench.report.terminal import warn
from kvbench.run.result_log import Shard
from kvbench.run.runner import check_options
from kvbench.sweep.bundled import bundled, config_path
from kvbench.sweep.impl_names import is_users_own
from kvbench.sweep.plan import Plan, make_plan


def results_path(out: str | Path | None, stem: str, may_exist: bool) -> Path:
    if out is None:
        # Runs that start together choose their names before either has made its file.
        return Path("kvbench-runs", f"{stem}-{datetime.now():%Y%m%d-%H%M%S-%f}.csv")
    if Path(out).is_dir():
        raise UsageError(f"--out {out} is a folder; name a file")
    if Path(out).exists() and not may_exist:
        raise UsageError(f"{out} exists; choose another --out, or add --overwrite")
    return Path(out)


def void_junit(path: str | Path | None, out: str | Path | None, overwrite: bool) -> None:
    """Call first: a run that is refused or killed must not leave an earlier run's report standing."""
    if path is None:
        return
    if out and Path(path).resolve() == Path(out).resolve():
        raise UsageError("--junit and --out name the same file")
    if Path(path).exists() and not (overwrite or junit.is_ours(Path(path))):
        raise UsageError(f"{path} exists and is no kvbench report; choose another --junit, or add --overwrite")
    junit.write_junit(Path(path), [], trouble="the run did not finish")


def check_known(known: str | None, out: str | Path | None) -> None:
    if known and out and Path(known).resolve() == Path(out).resolve():
        raise UsageError("--known and --out name the same file, so each new failure would be known the next time")


@dataclass(frozen=True)
class Request:
    configs: Sequence[str] | None
    ops: Sequence[str] | None
    impls: Sequence[str] | None
    settings: Sequence[str] | None
    model: str | None
    tp: int | None
    seed: int | None
    device: str | None
    workers: int | None
    timeout: float | None
    fail_fast: bool
    require_all: bool
    dry_run: bool
    out: str | None
    overwrite: bool
    resume: bool
    junit: str | None
    shard: str | None = None
    slurm: bool = False
    shards: int | None = None
    partitions: Sequence[str] | None = None
    gpu_types: Sequence[str] | None = None
    sbatch: Sequence[str] | None = None
    known: str | None = None
    depth: str | None = None
    sanitize: bool = False
    sweep: bool = False
    cache: str | None = None
    timer: str | None = None  # None: verify only
    partition: str = ""  # in a Slurm job: the set that it belongs to

    def check(self) -> None:
        check_options(self.device, self.timeout)
        conflicts = {
            "--resume needs the --out file to finish": self.resume and not self.out,
            "--resume keeps the rows that --overwrite would drop; choose one": self.resume and self.overwrite,
            "--slurm numbers the shards itself; write --shards N": self.slurm and self.shard,
            "--shards, --partition, --gpu-type and --sbatch need --slurm": not self.slurm
            and any((self.shards, self.partitions, self.gpu_types, self.sbatch)),
            "--gpu-type makes no sense with --device cpu": self.gpu_types and self.device == "cpu",
            "--depth is of a generated suite; give --op, and no config": self.depth and (self.configs or not self.ops),
        }
        for cause, found in conflicts.items():
            if found:
                raise UsageError(cause)
        check_known(self.known, self.out)

    def conclusion(self, plan: Plan) -> Conclusion:
        impls = dict.fromkeys(name for name, _ in plan.impls)
        named = [name for name in impls if self.impls or is_users_own(name)]
        known = Known(Path(self.known), impls, warn) if self.known else ()
        conclusion = Conclusion(Path(self.junit) if self.junit else None, self.require_all, named, known)
        conclusion.remark_on_lists = not self.timer and any(map(is_users_own, impls))
        return conclusion

    @property
    def own_shard(self) -> Shard:
        return Shard() if self.shard is None else Shard.parse(self.shard)

    def results_path(self) -> Path:
        stem = "bench" if self.timer else "verify"
        if self.shard:
            stem += f"-{self.own_shard.number}of{self.own_shard.count}"
        return results_path(self.out, stem, self.overwrite or self.resume)

    def _configs(self) -> list[Path]:
        if self.configs:
            return [config_path(name) for name in self.configs]
        if not self.ops and any(map(is_users_own, self.impls or ())):
            raise UsageError(
                "say with --op which op your function implements, or give a config; `kvbench ops` lists them"
            )
        if self.timer:
            return [bundled("sweep" if self.sweep else "headline")]
        return [] if self.ops else [bundled("quick")]

    def plan(self) -> Plan:
        configs = self._configs()
        return make_plan(
            configs,
            ops=self.ops or (),
            impls=self.impls or (),
            assignments=self.settings or (),
            seed=self.seed,
            cache=self.cache and str(self.cache),
            model=self.model or None,
            tp=self.tp,
            depth=None if configs else str(self.depth or "standard"),
        )
