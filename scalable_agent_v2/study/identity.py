"""Which runs are a condition's. A study keeps the settings that each condition began with."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scalable_agent_v2.resolve.experiment import Experiment
from scalable_agent_v2.resolve.identity import Sources, digest
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.settings.config import EVALUATION, FIELDS, SHAPE_RESULTS, Config
from scalable_agent_v2.storage import migrations
from scalable_agent_v2.storage.folder import FORMAT, RunFolder


class Identity(NamedTuple):
    digest: str  # Ends the names of its runs' folders.
    settings: dict[str, Any]  # All that shape a result, with the defaults of that day.
    format: int = FORMAT  # That its settings are written in.
    sources: Sources | None = None  # Earlier formats kept none, and take the first that they meet.


class EarlierRun(NamedTuple):
    """The runs, one for each seed, that an earlier release made for some of the conditions."""

    digest: str
    conditions: list[str]
    format: int


@dataclasses.dataclass
class Identities:
    """Stored in the study's manifest, by a hash of the flags that each condition was given."""

    known: dict[str, Identity] = dataclasses.field(default_factory=dict)
    earlier_runs: list[EarlierRun] = dataclasses.field(default_factory=list)

    @classmethod
    def from_manifest(cls, manifest: dict[str, Any]) -> "Identities":
        manifest = migrations.upgraded_manifest(manifest)
        known = {key: Identity(**own) for key, own in manifest["identities"].items()}
        return cls(known, [EarlierRun(**own) for own in manifest["earlier_runs"]])

    def for_manifest(self) -> dict[str, Any]:
        known = {key: identity._asdict() for key, identity in self.known.items()}
        return {"identities": known, "earlier_runs": [x._asdict() for x in self.earlier_runs]}

    def of(self, condition: str, given: Config, plan: Experiment, root: Path) -> Identity:
        """`plan` is what `given` resolves to today, and `root` holds the runs' folders."""
        flags, sources = result_settings(tidy_names(given), given), plan.record["sources"]
        key = digest(flags, 12)
        if key in self.known and self.known[key].sources not in (None, sources):
            key = digest(flags | {"sources": sources}, 12)
        if key not in self.known:
            today = result_settings(plan.config, given)
            earlier = self._earlier_identities(condition, given, today, root)
            edited = {x.digest for x in self.known.values() if x.sources not in (None, sources)}
            new = Identity(digest(today | ({"sources": sources} if sources else {}), 12), today)
            self.known[key] = next((x for x in earlier if x.digest not in edited), new)
        elif (known := self.known[key]).format == 2:
            kinds = {each.kind for each in plan.spec.inputs}
            self.known[key] = Identity(known.digest, migrations.from_format2(known.settings, kinds))
        self.known[key] = self.known[key]._replace(sources=sources)
        return self.known[key]

    def _earlier_identities(
        self, condition: str, given: Config, today: dict[str, Any], root: Path
    ) -> Iterator[Identity]:
        """Yields those whose stored settings are today's, apart from defaults that have changed."""
        for run in self.earlier_runs:
            if not (found := next(root.glob(f"*-{run.digest}/config.json"), None)):
                continue
            stored = result_settings(RunFolder(found.parent).read_config(), given)
            former = migrations.FORMER_DEFAULTS[run.format]
            changed = {x for x in former if stored.get(x) in former[x]} | {"penalty_scale"}
            changed -= given.given().keys()
            if condition in run.conditions and given.method is None:
                changed |= {"method", "num_modules"}
            if migrations.is_same_but_for_defaults(stored["method"], today["method"], given.method):
                changed.add("method")
            if run.format == 1:  # Its specialists did not share the sequence's network.
                changed.add("shared_tasks")
            if all(stored.get(x) == today.get(x) for x in (stored | today).keys() - changed):
                yield Identity(run.digest, dict.fromkeys(today) | stored)


def result_settings(config: Config, given: Config) -> dict[str, Any]:
    return {
        name: value
        for name, value in config.given().items()
        if (FIELDS[name].metadata["learning"] and name != "seed")
        or FIELDS[name].metadata["group"] == EVALUATION
        or name == "total_environment_frames"
        or (name in SHAPE_RESULTS and name in given.given())
        or (name, value) == ("keep", "state")  # A finished run cannot produce its states later.
    }
