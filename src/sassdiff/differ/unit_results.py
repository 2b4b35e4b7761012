"""Builds the `Unit` result for a built unit."""

from sassdiff.model.arch import ANY_ARCH
from sassdiff.model.result import BuildFacts, Kernel, Unit, UnitStatus
from sassdiff.model.units import Build, BuiltUnit, Role


def build_unit_result(unit: BuiltUnit, kernels: list[Kernel]) -> Unit:
    builds: dict[Role, Build | None] = {"base": unit.base, "head": unit.head}
    errors = {role: build.error for role, build in builds.items() if build and build.error}
    return Unit(
        target=unit.target,
        arch=unit.arch,
        status=_get_unit_status(unit),
        error=_format_build_errors(unit, errors) if errors else None,
        failed_sides=tuple(errors),
        base=_get_build_info(unit.base),
        head=_get_build_info(unit.head),
        kernels=tuple(kernels),
    )


def _get_unit_status(unit: BuiltUnit) -> UnitStatus:
    if unit.failed:
        return "error"
    if unit.unaffected:
        return "unaffected"
    if unit.base and unit.head:
        return "compared"
    return "added" if unit.head else "removed"


def _get_build_info(build: Build | None) -> BuildFacts | None:
    return BuildFacts(build.flags, build.tools, build.assembled) if build else None


def _format_build_errors(unit: BuiltUnit, errors: dict[Role, str]) -> str:
    verb = "build" if unit.arch == ANY_ARCH else "compile"
    if len(errors) == 2:
        if errors["base"] == errors["head"]:
            return f"Neither side {verb}s.\n{errors['head']}"
        return f"Neither side {verb}s.\nBase: {errors['base']}\nHead: {errors['head']}"
    ((failed_role, error),) = errors.items()
    opposite_role = "head" if failed_role == "base" else "base"
    suffix = f", but the {opposite_role} does" if unit.base and unit.head else ""
    return f"The {failed_role} does not {verb}{suffix}.\n{error}"
