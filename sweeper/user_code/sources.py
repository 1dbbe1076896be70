"""The source of a user's modules: found without running it, fingerprinted, and imported as it was read."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import islice
from pathlib import Path
from types import CodeType, ModuleType

import psutil

from sweeper.user_code import file_reads
from sweeper.user_code.paths import PACKAGES, is_installed

# An installed package of more files is a library, and not the user's work.
_MOST_INSTALLED_FILES = 200


@dataclass(frozen=True)
class Source:
    path: Path
    text: bytes
    folder: Path  # from which it is imported


Sources = Mapping[str, Source]  # by the module's name


def read_sources(module: str) -> Sources:
    """Returns the source of a module, and of the local modules that it imports, even inside a function."""
    found: dict[str, Source] = {}
    package, waiting, tried = module.partition(".")[0], [module], set()
    while waiting:
        if (name := waiting.pop()) in tried:
            continue
        tried.add(name)
        waiting += filter(None, [name.rpartition(".")[0]])
        path = _file_of(name)
        if path and (not is_installed(path) or (name.partition(".")[0] == package and _is_small(package))):
            with suppress(OSError):
                found[name] = Source(path, path.read_bytes(), _folder_of(name, path))
                waiting += _imports(name, found[name])
    return found


def libraries_of(module: str, sources: Sources) -> set[str]:
    """Returns the top-level packages that the module and its sources import, beyond the user's and ours."""
    imported = {module, *(name for each in sources.items() for name in _imports(*each))}
    own = {name.partition(".")[0] for name in sources}
    return {name.partition(".")[0] for name in imported} - own - {"", *PACKAGES, *sys.stdlib_module_names}


@lru_cache(maxsize=1024)
def strings_in(text: bytes) -> frozenset[str]:
    constants = (
        node.value for node in ast.walk(_parsed(text) or ast.Pass()) if isinstance(node, ast.Constant)
    )
    return frozenset(value for value in constants if isinstance(value, str))


def fingerprint(sources: Sources) -> str:
    hashes = sorted((name, code_hash(source.text)) for name, source in sources.items())
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:12]


@lru_cache(maxsize=1024)
def code_hash(text: bytes) -> str:
    """Returns a hash of Python source that ignores comments, docstrings and layout."""
    tree = _parsed(text)
    return hashlib.sha256(repr(_outline(tree)).encode() if tree else text).hexdigest()


def file_name(module: str, source: Source) -> Path:
    """Returns a module's path, relative to the folder that it is imported from."""
    path = Path(*module.split("."))
    return path / "__init__.py" if source.path.name == "__init__.py" else path.with_suffix(".py")


@contextmanager
def importing_from(sources: Sources) -> Iterator[None]:
    """Within the block, imports these modules as they were read, even if their files have changed."""
    file_reads.watch({name: source.folder for name, source in sources.items()})
    sys.meta_path.insert(0, finder := _Finder(sources))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def forget_outdated(sources: Sources) -> bool:
    """Drops the user's imported modules if one, or a file it read, has changed. Returns whether it did."""
    changed = {str(path) for name in sources for path in file_reads.forget_if_changed(name)}
    imported = sources.keys() & sys.modules.keys()
    if not changed and all(_is_current(sys.modules[name], sources[name]) for name in imported):
        return False
    for name, module in list(sys.modules.items()):
        if name in sources or (
            type(module) is ModuleType
            and (isinstance(module.__loader__, _Loader) or vars(module).get("__file__") in changed)
        ):
            del sys.modules[name]
            # `from package import module` would still find it there.
            parent, _, child = name.rpartition(".")
            with suppress(KeyError):
                del vars(sys.modules[parent])[child]
    return True


def _is_current(module: ModuleType, source: Source) -> bool:
    if Path(module.__file__ or "").resolve() != source.path:
        return False
    if isinstance(module.__loader__, _Loader):
        return module.__loader__.text == source.text
    return bool(source.path.stat().st_mtime < psutil.Process().create_time())


class _Loader(SourceFileLoader):
    """A loader that ignores compiled files, which can miss an edit made within a second of the last."""

    text: bytes

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.text, self.path)


@dataclass(eq=False)
class _Finder:
    sources: Sources

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        specs = (finder.find_spec(name, path) for finder in others) if name in self.sources else ()
        if (spec := next(filter(None, specs), None)) and spec.origin and spec.origin.endswith(".py"):
            spec.loader = loader = _Loader(name, spec.origin)
            loader.text = self.sources[name].text
        return spec


def _file_of(module: str) -> Path | None:
    top, *inner = module.split(".")
    if not top.isidentifier() or top in PACKAGES or not (spec := _top_level_spec(top)):
        return None
    path, folders = Path(spec.origin or ""), list(map(Path, spec.submodule_search_locations or ()))
    for part in inner:
        files = [file for each in folders for file in (each / part / "__init__.py", each / f"{part}.py")]
        path, folders = next(filter(Path.is_file, files), Path()), [each / part for each in folders]
    return path.resolve() if path.suffix == ".py" else None


def _folder_of(module: str, path: Path) -> Path:
    """Returns the folder that a module is imported from. A module that is a link may lie at any depth."""
    depth = module.count(".") + (path.name == "__init__.py")
    return path.parents[min(depth, len(path.parents) - 1)]


def _top_level_spec(name: str) -> ModuleSpec | None:
    if name in sys.stdlib_module_names:
        return None
    with suppress(ValueError):  # it was made by hand, and has none
        return PathFinder.find_spec(name) or importlib.util.find_spec(name)
    return None


def _is_small(package: str) -> bool:
    folders = getattr(_top_level_spec(package), "submodule_search_locations", None) or ()
    files = (file for folder in folders for file in Path(folder).rglob("*.py"))
    return next(islice(files, _MOST_INSTALLED_FILES, None), None) is None


def _imports(module: str, source: Source) -> Iterator[str]:
    package = module if source.path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(_parsed(source.text) or ast.Pass()):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names)
            case ast.ImportFrom(origin, names, level):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (origin or ""), package)
                    yield from (f"{base}.{each.name}" for each in names)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name))]
            ):
                yield name


@lru_cache(maxsize=64)
def _parsed(text: bytes) -> ast.Module | None:
    """Parses source, or returns None if it is invalid. Importing it will then report the error."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _outline(node: object) -> object:
    """Returns a syntax tree as plain values. It omits empty fields, which vary with Python's version."""
    match node:
        case ast.AST():
            fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
            return type(node).__name__, [(name, _outline(value)) for name, value in fields]
        case list():
            return [_outline(each) for each in node if not _does_nothing(each)]
    return node


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
