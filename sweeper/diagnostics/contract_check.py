"""Tests a method against the contract that all built-in methods meet."""

import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import ValidationError

from search_spaces.nodes import plain
from sweeper import machine
from sweeper.diagnostics.range_clause import every_range_acts, ranges_of
from sweeper.errors import BadInput
from sweeper.folders import PathArgument, data_folder
from sweeper.process import torch_threads
from sweeper.spec.overrides import Overrides, read_overrides
from sweeper.stderr import STDERR
from trainers import Benchmark, DataError, Dataset, Datasets, contract, nested, search_in, summary_of


@dataclass(frozen=True)
class Verdict:
    clause: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str = ""


def verdicts(method: str, overrides: Overrides, data_dir: PathArgument = None) -> Iterator[Verdict]:
    search_in([str(Path.cwd())])
    try:
        settings = {".".join(each.path): plain(each.value) for each in read_overrides(overrides)}
        subject = contract.Subject(
            method, settings, torch.device("cuda" if torch.cuda.is_available() else "cpu")
        )
        if "benchmark.dataset" in settings:
            subject = replace(subject, dataset=_dataset(subject, data_dir))
        subject.run({})
        checks = contract.checks_for(subject.method_class) + [every_range_acts] * bool(ranges_of(subject))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise BadInput("; ".join(problems)) from error
    except (ValueError, DataError) as error:
        raise BadInput(str(error)) from error
    shown: set[str] = set()
    for check in checks:
        clause = check.__doc__ or check.__name__
        try:
            with torch_threads(1):  # on networks this small, more threads only wait for each other
                contract.apply(check, subject)
            yield Verdict(clause, "passed")
        except contract.NotApplicable as reason:
            yield Verdict(clause, "skipped", str(reason))
        except contract.Violation as violation:
            yield Verdict(clause, "failed", str(violation))
        except Exception as error:
            summary = summary_of(error)
            yield Verdict(
                clause, "failed", f"Again {summary}" if summary in shown else traceback.format_exc()
            )
            shown.add(summary)


def _dataset(subject: contract.Subject, data_dir: PathArgument) -> Dataset:
    given = {"stream": "permuted", "scenario": "domain", "tasks": 3} | nested(subject.settings)["benchmark"]
    if not subject.problem.has_classes:
        given["problem"] = subject.problem.name
    with redirect_stdout(STDERR):  # downloads print their progress
        return Datasets(data_folder(data_dir), memory=machine.memory()).load(Benchmark.model_validate(given))
