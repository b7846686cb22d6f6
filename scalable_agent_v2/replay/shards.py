"""Each host keeps its own file of the reservoir: the rows that its own slots of a batch filled."""

import contextlib
import shutil
from pathlib import Path

from scalable_agent_v2.replay.unroll_file import open_database, storage_errors_explained


def shard_path(replay: Path, host: int) -> Path:
    return replay.with_stem(f"{replay.stem}-{host}") if host else replay


def copy_all(source: Path, destination: Path) -> None:
    """Between two folders, while no process has the files open. A kill may have left a journal."""
    for path in source.glob("replay*.sqlite*"):
        shutil.copyfile(path, destination / path.name)


def share_out(replay: Path, hosts: int, batch_size: int) -> None:
    """Moves rows to their owners after the number of hosts has changed. A kill loses none."""
    paths = [shard_path(replay, host) for host in range(hosts)]
    found = sorted(replay.parent.glob(f"{replay.stem}*{replay.suffix}"))
    owner = f"id % {batch_size} / {batch_size // hosts}"
    for source in found if found != [replay] or hosts > 1 else ():
        with storage_errors_explained(source):
            with contextlib.closing(open_database(source)) as database:
                owners = [
                    host for (host,) in database.execute(f"SELECT DISTINCT {owner} FROM unrolls")
                ]
            for host in (host for host in owners if paths[host] != source):
                open_database(paths[host]).close()
                with contextlib.closing(open_database(source)) as database:
                    database.execute("ATTACH ? AS new", [str(paths[host])])
                    rows = f"FROM main.unrolls WHERE {owner} = {host}"
                    database.execute(f"INSERT OR REPLACE INTO new.unrolls SELECT * {rows}")
                    database.execute("INSERT OR IGNORE INTO new.notes SELECT * FROM main.notes")
                    database.execute(f"DELETE {rows}")
                    database.commit()
        if source not in paths:
            source.unlink()
