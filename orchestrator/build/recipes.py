"""Exact values -> the recipe for an environment, and those of the wheels that it needs. Pure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from packaging.utils import canonicalize_name

from ..model.axis_kinds import DEFAULT
from ..model.project import Project
from ..model.recipe import Attachment, Base, BuildStep, Recipe
from ..model.runtimes import uses_images
from ..model.text import digest
from ..resolve.sources import Source
from ..spec.dependencies import (
    BUILT_FOR_ONE_TORCH,
    COMES_WITH_TORCH,
    GIVES_WAY_TO_TORCH,
    exact_pins,
    name_in,
)
from ..spec.values import is_nvcr, numbers
from .compiling import compile_step, default_arch_list, needs_numpy_1
from .libraries import Libraries
from .pinning import Package, Pinned

_PINNED_BY_TORCH = re.compile(r"nvidia-(?!ml-py).+|(pytorch-)?triton")
_HAS_HEADERS_FOR_TORCH = re.compile(r"nvidia.(nccl|cusparselt)", re.IGNORECASE)
_FOR_NVIDIAS_TORCH = re.compile(r"(PY)?TORCH|TRITON_|CUDA_MODULE_LOADING$|PIP_CONSTRAINT$")
# A build tree serves all values of these: torch reads them afresh at each build.
_NOT_IN_A_TREE = ("MAX_JOBS", "PYTORCH_BUILD_VERSION", "PYTORCH_BUILD_NUMBER")
_A_TORCH_FOLDER = re.compile(r"/(site|dist)-packages/torch(_\w+)?/")


def _requirements(packages: Iterable[Package]) -> list[str]:
    return [package.requirement for package in packages if package.requirement]


def _files(packages: Iterable[Package]) -> tuple[Attachment, ...]:
    return tuple(package.file for package in packages if package.file)


def _stamps(packages: Iterable[Package]) -> dict[str, str]:
    return {str(p.requirement).partition("=")[0]: p.stamp for p in packages if p.stamp}


def _is_older(pinned: Pinned, than: tuple[int, int]) -> bool:
    return (1, 10) <= numbers(pinned.torch_version or "") < than


def _index(pinned: Pinned) -> dict[str, object] | None:
    index = pinned.torch.index if isinstance(pinned.torch, Package) else None
    return asdict(index) if index else None


def _named(pinned: Pinned) -> set[str]:
    """The packages that an axis decides."""
    return {*map(canonicalize_name, pinned.pip), *pinned.absent}


def _lenders(pinned: Pinned) -> dict[str, Base]:
    every = {**pinned.pip, "torch": pinned.torch}
    return {
        canonicalize_name(name): package.lender
        for name, package in every.items()
        if isinstance(package, Package) and package.lender
    }


def _taken_from_images(pinned: Pinned) -> dict[str, tuple[Attachment, ...]]:
    every = {**pinned.pip, "torch": pinned.torch}.items()
    return {canonicalize_name(n): p.taken for n, p in every if isinstance(p, Package) and p.taken}


def _unresolved(pinned: Pinned) -> list[str]:
    """Overrides that keep a resolver from fetching what is borrowed or unwanted."""
    return [f'{name}; sys_platform == "never"' for name in (*_lenders(pinned), *pinned.absent)]


def _links(pinned: Pinned) -> dict[str, Any]:
    """What dockerfiles/steps/links.py needs, where there is work for it."""
    base, torch = pinned.base, pinned.torch
    libraries, taken = pinned.libraries, _taken_from_images(pinned)
    lent = {
        n: each for n, each in _lenders(pinned).items() if each.id != base.id and n not in taken
    }
    is_known = pinned.request.start != "fresh" and base.packages
    hidden = [name for name in pinned.absent if name in base.packages or not is_known]
    if "torch" in lent:
        follows = {
            name
            for name in (*lent["torch"].packages, *base.packages)
            if COMES_WITH_TORCH.fullmatch(name) or name in (*BUILT_FOR_ONE_TORCH, "sympy")
        } - _named(pinned)
        lent |= dict.fromkeys(sorted(follows & lent["torch"].packages.keys()), lent["torch"])
        hidden += sorted(name for name in follows - lent.keys() if COMES_WITH_TORCH.fullmatch(name))
    hidden += [*taken, *libraries.hidden]
    if libraries.cudnn:
        lent = {name: lender for name, lender in lent.items() if "nvidia-cudnn-cu" not in name}
    has_new_libraries = _split_packages(pinned)[1] or libraries.requirements or libraries.files
    is_overlaid = pinned.request.start != "fresh" and (
        (isinstance(torch, Package) and not torch.lender)
        or has_new_libraries
        or libraries.cuda_release
    )
    if not (lent or hidden or is_overlaid):
        return {}
    return {
        "borrowed": {name: lender.reference for name, lender in lent.items()},
        "hidden": hidden,
        "lenders": sorted({lender.id for lender in lent.values()}),
        "checks_cudnn": not any("nvidia-cudnn-cu" in name for name in pinned.pip),
    }


def _setuptools(pinned: Pinned) -> list[str]:
    """torch uses it at run time, often without saying so, and uv's venvs have none."""
    if pinned.request.start != "fresh" and "setuptools" in pinned.base.packages:
        return []
    return ["setuptools<80" if _is_older(pinned, (2, 10)) else "setuptools"]


def _torch_step(pinned: Pinned) -> BuildStep:
    if pinned.torch is None or (isinstance(pinned.torch, Package) and pinned.torch.lender):
        return BuildStep({"overlay": True} if pinned.request.start != "fresh" else {})
    companions = _setuptools(pinned)
    variables = pinned.base.variables
    has_own_torch = is_nvcr(pinned.request.base) or "NVIDIA_PYTORCH_VERSION" in variables
    unset = sorted(filter(_FOR_NVIDIAS_TORCH.match, variables)) if has_own_torch else []
    if isinstance(pinned.torch, Source):
        triton, index = pinned.libraries.triton
        companions += filter(None, [triton])
        return BuildStep(
            {"companions": companions, "unset": unset, "index": index and asdict(index)}
        )
    inputs: dict[str, Any] = {
        "requirements": _requirements([pinned.torch]),
        "index": _index(pinned),
    }
    extras = {"companions": companions, "stamps": _stamps([pinned.torch]), "unset": unset}
    if pinned.request.start != "fresh":
        followers = [name for name in BUILT_FOR_ONE_TORCH if name not in _named(pinned)]
        inputs |= {"overlay": True, "followers": followers, "unresolved": _unresolved(pinned)}
        inputs["version"] = pinned.torch.version
    return BuildStep({**inputs, **extras}, _files([pinned.torch]))


def _split_packages(pinned: Pinned) -> tuple[list[Package], list[Package]]:
    """Those that a resolver may handle, and those whose version torch pins."""
    fetched = {name: package for name, package in pinned.pip.items() if not package.lender}
    swapped = {name for name in fetched if _PINNED_BY_TORCH.fullmatch(canonicalize_name(name))}
    return (
        [package for name, package in fetched.items() if name not in swapped],
        [package for name, package in fetched.items() if name in swapped],
    )


def yielding_lines(pinned: Pinned) -> list[str]:
    """Exact pins that are kept only if this torch, and the packages that axes name, allow."""
    names = exact_pins(pinned.requirements).keys() - _named(pinned)
    if not _split_packages(pinned)[0]:
        names &= set(GIVES_WAY_TO_TORCH if pinned.torch else ())
    return [line for line in pinned.requirements if name_in(line) in names]


def _packages_step(pinned: Pinned, wheels_only: bool) -> BuildStep:
    packages, _ = _split_packages(pinned)
    if not (packages or pinned.requirements or pinned.wheels or pinned.sources):
        return BuildStep()
    torch = pinned.torch
    old_numpy = needs_numpy_1(torch) if isinstance(torch, Source) else _is_older(pinned, (2, 3))
    yielding = yielding_lines(pinned)
    inputs = {
        "requirements": [line for line in pinned.requirements if line not in yielding],
        "yielding": yielding,
        "unresolved": _unresolved(pinned),
        "pinned": _requirements(packages),
        "stamps": _stamps(packages),
        "constraints": ["numpy<2"] if old_numpy and "numpy" not in pinned.pip else [],
        "index": _index(pinned),
        "wheels_only": wheels_only and bool(packages),
    }
    return BuildStep(inputs, (*_files(packages), *pinned.wheels))


def _swaps_step(pinned: Pinned) -> BuildStep:
    packages, own, links = _split_packages(pinned)[1], pinned.libraries, _links(pinned)
    if not (packages or own.cudnn or own.requirements or own.cuda_release or own.files or links):
        return BuildStep()
    cudnn = own.cudnn if isinstance(own.cudnn, tuple) else ()
    taken = {file.name: file for files in _taken_from_images(pinned).values() for file in files}
    inputs = {
        "libraries": [*_requirements(packages), *own.requirements],
        "cuda_release": own.cuda_release,
        "stamps": _stamps(packages),
        "cudnn": "attached" if cudnn else own.cudnn,
        "links": links,
        "cuda_major": next(iter(numbers(pinned.cuda or "")), None),
    }
    return BuildStep(inputs, (*_files(packages), *cudnn, *(taken | own.files).values()))


def _to_compile_against(pinned: Pinned) -> Pinned:
    """torch's build takes the rest from the toolkit, so one build serves all values of those."""
    own = pinned.libraries
    lines = [line for line in own.requirements if _HAS_HEADERS_FOR_TORCH.match(line)]
    pip = {name: each for name, each in pinned.pip.items() if _HAS_HEADERS_FOR_TORCH.match(name)}
    return replace(pinned, pip=pip, libraries=Libraries(own.cudnn, requirements=lines))


def _tree_name(step: Mapping[str, Any], environment: Recipe, pinned: Pinned) -> str:
    """Commits share a build tree if all else is equal, and they lead to the same release."""
    flags = {k: v for k, v in step["variables"].items() if k not in _NOT_IN_A_TREE}
    tools = [step[key] for key in ("command", "constraints", "optional_tools", "cuda", "cuda_home")]
    swaps = _swaps_step(_to_compile_against(pinned))
    libraries = [swaps.inputs, [file.digest for file in swaps.attachments]]
    release = numbers(pinned.torch_version or "")[:2]
    return digest([pinned.compile_base.id, environment.python, flags, tools, libraries, release])


def _wheel_recipe(
    environment: Recipe, source: Source, torch: BuildStep, pinned: Pinned, project: Project
) -> Recipe:
    # An extension takes the toolkit that is there, unless the cell names one.
    named = source.name == "torch" or pinned.request.cuda != DEFAULT
    cuda = pinned.cuda if named else None
    arch_list = default_arch_list(project.gpu, pinned.toolkit or pinned.cuda, pinned.torch_version)
    step = compile_step(source, dict(pinned.request.build), cuda, arch_list, project.mirrors.magma)
    step["cuda_home"] = pinned.cuda_home and str(pinned.cuda_home)
    if source.name == "torch":
        tree = _tree_name(step, environment, pinned)
        step.update(tree=tree, commit=source.commit.sha, clean=pinned.clean)
    return replace(
        environment,
        target="wheel",
        base=pinned.compile_base,
        steps={
            "torch": torch,
            "packages": BuildStep(),
            "swaps": _swaps_step(_to_compile_against(pinned) if source.name == "torch" else pinned),
            "compile": BuildStep(step),
        },
        source=source.commit,
    )


def _library_path(pinned: Pinned) -> str:
    """An NVCR image lists its torch's libraries, which a replacement must not find."""
    folders = pinned.base.variables.get("LD_LIBRARY_PATH", "").split(":")
    replaced = pinned.torch is not None
    return ":".join(f for f in folders if f and not (replaced and _A_TORCH_FOLDER.search(f)))


def recipe_for(pinned: Pinned, project: Project, scripts: str) -> Recipe:
    request = pinned.request
    python = {
        "wanted": "" if request.python == DEFAULT else request.python,
        "fallback": project.python,
        "openmp": "yes" if request.compiles else "",
        "compiler": "yes" if request.base == "cuda" else "",
        # NVCR's entry point tests its driver before it uses it.
        "host-driver": "yes" if pinned.torch and not is_nvcr(request.base) else "",
    }
    recipe = Recipe(
        target="environment",
        runtime=request.runtime,
        base=pinned.base,
        scripts=scripts,
        python=python if uses_images(request.runtime) else {},
        library_path=_library_path(pinned),
    )
    torch, packages, swaps = (
        _torch_step(pinned),
        _packages_step(pinned, project.wheels_only),
        _swaps_step(pinned),
    )
    if torch.inputs == {"overlay": True} and not (packages.inputs or swaps.inputs):
        return replace(recipe, target="as-is")
    if isinstance(pinned.torch, Source):
        torch = replace(
            torch, wheels=(_wheel_recipe(recipe, pinned.torch, BuildStep(), pinned, project),)
        )
    wheels = tuple(
        _wheel_recipe(recipe, source, torch, pinned, project) for source in pinned.sources
    )
    steps = {"torch": torch, "packages": replace(packages, wheels=wheels), "swaps": swaps}
    return replace(recipe, steps=steps)
