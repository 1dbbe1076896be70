"""Reads the data and the code of finished runs again, and refuses any that has changed since."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import torch
from pydantic import ValidationError

from search_spaces.nodes import Origin, as_section
from sweeper import machine
from sweeper.errors import BadInput
from sweeper.executors import encoding
from sweeper.folders import PathArgument, data_folder
from sweeper.scheduling.input_files import InputFiles
from sweeper.spec.code import CODE, Code, code_named_in
from sweeper.spec.document import read_object
from sweeper.stderr import STDERR
from sweeper.store.entries import RunEntry
from sweeper.store.ledger import Ledger
from sweeper.user_code.sources import importing_from
from trainers import (
    CPU,
    Config,
    DataError,
    Dataset,
    Datasets,
    Encoding,
    OptionError,
    Pretrained,
    Rescorer,
    Run,
    config_from_params,
    nested,
    search_in,
)


@contextmanager
def unchanged_code(runs: Sequence[RunEntry], ledger: Ledger, metrics: Sequence[str] = ()) -> Iterator[Code]:
    """Checks that the user's modules are unchanged, and imports that code within the block.

    The modules are looked for from the current folder.
    """
    search_in([str(Path.cwd())])
    sections = [
        nested(dict(named)) for named in sorted({(*code_named_in(run.params).items(),) for run in runs})
    ]
    variants = [as_section(read_object(each, Origin("the ledger"))) for each in sections]
    code = Code.of(variants, Path.cwd(), metrics)
    files = InputFiles(code, ledger)
    with importing_from(code.sources):
        for run in runs:
            _config(run)
            then = run.environment.get(CODE)
            if changed := files.changed(run):
                raise BadInput(f"{', '.join(changed)} has changed since cell {run.cell} was trained.")
            if then and then != code.stamp(run.params).get(CODE):
                raise BadInput(
                    f"The code of cell {run.cell} has changed since it was trained. Restore it from the "
                    f"sweep's folder `code/{then}`, or train the cell anew with `--redo stale`."
                )
        yield code


class SameData:
    """Reads each dataset once, from where the sweep found it."""

    def __init__(self, ledger: Ledger, data_dir: PathArgument, note: Callable[[str], None]) -> None:
        paths = {written: Path(path) for written, path in ledger.get("paths", {}).items()}
        # Data that has moved, as with a copy of the sweep, is looked for as the spec names it.
        present = {written: path for written, path in paths.items() if path.exists()}
        self._datasets = Datasets(data_folder(data_dir), present, memory=machine.memory())
        self._fingerprints: dict[str, str] = ledger.get("data", {})
        self._encodings: dict[str, Encoding] = {}
        self._note = note

    def as_read(self, run: RunEntry) -> Dataset:
        benchmark = _config(run).benchmark
        try:
            with redirect_stdout(STDERR):  # downloads print, and standard output is for results
                dataset = self._datasets.load(benchmark)
        except (DataError, OptionError) as error:
            raise BadInput(f"The data of cell {run.cell} cannot be read: {error}") from error
        if dataset.fingerprint != run.environment.get("data_fingerprint"):
            raise BadInput(
                f"The data of {benchmark.data_key} has changed since cell {run.cell} was trained, or this "
                "release reads it differently. Restore the files, or train anew with `--redo stale`."
            )
        return dataset

    def rescorer(self, run: RunEntry) -> Rescorer:
        """Returns a run's rescorer. It uses a GPU if the run did and there is one, to round alike."""
        on_gpu = run.environment.get("device", "").startswith("cuda") and torch.cuda.is_available()
        config, dataset, device = _config(run), self.as_read(run), torch.device("cuda") if on_gpu else CPU
        self._require_the_same_model(config, run.cell)
        if config.encoding(dataset.info):
            if config.data_key not in self._encodings:
                cache = self._datasets.data_dir / "encoded"
                self._encodings[config.data_key] = Encoding(config, dataset, cache)
            encoded = self._encodings[config.data_key]
            encoded.need([Run(config, run.seed)])
            encoding.fill([encoded], encoding.here(device), self._note)
            dataset = encoded.dataset
        return Rescorer(Run(config, run.seed), dataset, device)

    def _require_the_same_model(self, config: Config, cell: int) -> None:
        if isinstance(config.model, Pretrained.Options):
            files = config.model.files()
            then = self._fingerprints.get(f"the model {files.source}", files.revision)
            if files.revision not in then.split():
                raise BadInput(f"The model {files.source} has changed since cell {cell} was trained.")


def _config(run: RunEntry) -> Config:
    try:
        return config_from_params(run.params)
    except OptionError as error:
        advice = "Your own code is looked for in the current folder, and not beside the spec"
        raise BadInput(f"Cell {run.cell} cannot be restored: {error}.\n{advice}.") from error
    except ValidationError as error:
        problem = f"the present code refuses its option `{'.'.join(map(str, error.errors()[0]['loc']))}`"
        raise BadInput(f"Cell {run.cell} cannot be restored: {problem}.") from error
