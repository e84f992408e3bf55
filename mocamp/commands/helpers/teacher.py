"""The models that `distill` asks for targets, whatever their tokenizer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mocamp.api.device import choose_device
from mocamp.errors import InputError
from mocamp.families.ensemble import Ensemble
from mocamp.families.hypothesis import Row
from mocamp.formats.agreement import check_direction
from mocamp.formats.folder import WEIGHTS_FILE, Folder
from mocamp.formats.tokenizers import cut
from mocamp.formats.trained import open_trained


class Teacher:
    """Checkpoints or model folders that decode together. The first gives the tokenizer and the decoding defaults."""

    def __init__(
        self, paths: Sequence[Path], reranker: Path | None, data: Folder, device: str | None, changes: Mapping[str, Any]
    ) -> None:
        self.data, self.own_folder = data, _folder_with_another_tokenizer(paths[0], data)
        networks, stored_settings = [], []
        for path in [*paths, *filter(None, [reranker])]:
            _, network, taught = open_trained(path, (self.own_folder or data).path)
            check_direction(f"the teacher {path}", taught.languages, str(data.path), data.languages)
            networks.append(network.to(choose_device(device)))
            stored_settings.append(taught.decoding)
        self.ensemble = Ensemble(networks[: len(paths)], reranker=networks[-1] if reranker else None)
        family = self.ensemble.family
        self.decoding = family.apply_changes(family.default_decoding(stored_settings[0]), changes)

    def targets(self, sources: Sequence[Row]) -> list[tuple[Row, bool]]:
        """Give each source's output without its EOS, and whether it reached the length cap. All ids are the data's."""
        own, data = self.own_folder, self.data
        if own:
            sources = own.source.encode([data.source.decode(row) for row in sources])
        found = self.ensemble.search_rows([cut(row, self.ensemble.source_limit) for row in sources], self.decoding)
        outputs = [best.ids for (best,) in found]
        if own:
            outputs = [row[:-1] for row in data.target.encode([own.target.decode(ids).strip() for ids in outputs])]
        return [(ids, best.capped) for ids, (best,) in zip(outputs, found, strict=True)]


def _folder_with_another_tokenizer(teacher: Path, data: Folder) -> Folder | None:
    """Open the teacher's model folder, if it has one and it turns a text into other ids than the data's."""
    home = Folder.beside(teacher / WEIGHTS_FILE if teacher.is_dir() else teacher)
    if home is None or (home.fingerprints, home.imported) == (data.fingerprints, data.imported):
        return None
    if data.target.marks and not data.target.reads_raw_text:
        raise InputError(
            f"{teacher} has another dictionary than {data.path}, which has no tokenizer to split its output; "
            "make the data with mocamp prepare"
        )
    return home
