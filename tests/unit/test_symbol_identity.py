"""Tests whether a symbol in the base and a symbol in the head are identified as the same entity."""

import pytest

from sassdiff.differ.matching.kernels import KernelPair
from sassdiff.differ.matching.symbol_identity import SymbolIdentity
from sassdiff.normalizer.device_code import TargetEntity
from sassdiff.normalizer.entities import DATA, EXTERN, FUNCTION, Entity, Module


class Side:
    """The modules of one side. Each keyword argument is a target, with the names of its `static` variables."""

    def __init__(self, **names_by_target):
        self.targets = {}
        self.modules = {}
        for target, names in names_by_target.items():
            self.add_module(target)
            for name in names:
                self.add_entity(target, name)

    def add_module(self, target, origin="", is_relocatable=False):
        """Add a module to `target`. Its key in `modules` is `origin`, or `target` if `origin` is empty."""
        module = Module("0" * 64, "sm_90", "13.5", origin, is_relocatable)
        self.modules[origin or target] = module
        self.targets[module] = target

    def add_entity(self, module_key, name, kind=DATA, **fields):
        module = self.modules[module_key]
        entity = Entity(module, kind, name, name, size=4, label=name, **{"section": "global"} | fields)
        module.entities.append(entity)
        return entity

    def get_entity(self, module_key, name):
        return self.modules[module_key].variables[name]


def make_identity(base, head, pairs=()):
    return SymbolIdentity(base.targets, head.targets, list(pairs))


def is_same_variable(base, head, base_reference, head_reference):
    """Compare two variables, each of which is given as `module key:name`."""
    base_variable, head_variable = (
        base.get_entity(*base_reference.split(":")),
        head.get_entity(*head_reference.split(":")),
    )
    return make_identity(base, head).is_same_entity(base_variable, head_variable)


def test_static_variable_is_same_only_within_its_file():
    base, head = Side(a=["state"], b=["state"]), Side(a=["state"], b=["state"])
    assert is_same_variable(base, head, "a:state", "a:state")
    assert not is_same_variable(base, head, "a:state", "b:state")


def test_variable_that_moves_to_another_file_is_same():
    assert is_same_variable(Side(a=["state"]), Side(b=["state"]), "a:state", "b:state")


@pytest.mark.parametrize("first_target", ["a", "renamed"])
def test_variable_that_is_split_or_merged_is_not_same(first_target):
    merged, split = Side(a=["state"]), Side(**{first_target: ["state"], "b": ["state"]})
    assert not is_same_variable(merged, split, "a:state", "b:state")
    assert not is_same_variable(split, merged, "b:state", "a:state")


def test_objects_of_one_target_have_separate_copies():
    base, head = Side(), Side()
    for side in (base, head):
        for origin in ("a.o", "b.o"):
            side.add_module("library", origin)
            side.add_entity(origin, "state")
    assert is_same_variable(base, head, "a.o:state", "a.o:state")
    assert not is_same_variable(base, head, "a.o:state", "b.o:state")


@pytest.mark.parametrize("fields", [{"is_read_only": True}, {"section": "shared"}], ids=["read-only", "shared"])
def test_copies_without_persistent_state_are_interchangeable(fields):
    base, head = Side(a=[]), Side(a=[], b=[])
    for side, target in ((base, "a"), (head, "a"), (head, "b")):
        side.add_entity(target, "table", **fields)
    assert is_same_variable(base, head, "a:table", "b:table")


@pytest.mark.parametrize("is_relocatable", [False, True])
def test_linkable_copies_are_same_only_with_device_link(is_relocatable):
    base, head = Side(), Side()
    for side, target in ((base, "a"), (head, "a"), (head, "b")):
        side.add_module(target, is_relocatable=is_relocatable)
        side.add_entity(target, "state", is_linkable=True)
    assert is_same_variable(base, head, "a:state", "b:state") == is_relocatable


@pytest.mark.parametrize("has_other_user", [False, True])
def test_linkage_change_matters_only_if_another_object_has_that_name(has_other_user):
    base, head = Side(a=[], b=[]), Side(a=["count"])
    base.add_entity("a", "count", is_linkable=True)
    if has_other_user:
        base.add_entity("b", "count", EXTERN, is_linkable=True)
    assert is_same_variable(base, head, "a:count", "a:count") == (not has_other_user)


def test_renamed_variable_is_same():
    assert is_same_variable(Side(a=["total"]), Side(a=["running_sum"]), "a:total", "a:running_sum")
    assert is_same_variable(Side(a=["total"]), Side(b=["running_sum"]), "a:total", "b:running_sum")


@pytest.mark.parametrize(
    ("base_names", "head_names"), [(["hits", "errors"], ["errors"]), (["hits"], ["hits", "errors"])]
)
def test_rename_requires_removed_base_name_and_added_head_name(base_names, head_names):
    assert not is_same_variable(Side(a=base_names), Side(a=head_names), "a:hits", "a:errors")


def test_linkable_variable_that_moved_to_another_file_is_not_renamed():
    base, head = Side(a=[]), Side(a=[], b=[])
    base.add_entity("a", "hits", is_linkable=True)
    head.add_entity("a", "errors", is_linkable=True)
    head.add_entity("b", "hits", is_linkable=True)
    assert not is_same_variable(base, head, "a:hits", "a:errors")


def test_rename_is_rejected_if_names_indicate_swapped_roles():
    base, head = Side(a=["gain", "bias"]), Side(a=["gain_v2", "bias_v2"])
    assert is_same_variable(base, head, "a:gain", "a:gain_v2")
    assert not is_same_variable(base, head, "a:gain", "a:bias_v2")


def test_accepted_rename_excludes_conflicting_renames():
    single, pair = Side(a=["x"]), Side(a=["y", "z"])
    x, y, z = single.get_entity("a", "x"), pair.get_entity("a", "y"), pair.get_entity("a", "z")
    split_identity = make_identity(single, pair)
    assert split_identity.is_same_entity(x, y)
    assert not split_identity.is_same_entity(x, z)
    assert split_identity.is_same_entity(x, y)
    merge_identity = make_identity(pair, single)
    assert merge_identity.is_same_entity(y, x)
    assert not merge_identity.is_same_entity(z, x)


@pytest.mark.parametrize(("section", "is_interchangeable"), [("global", True), ("shared", False)])
def test_anonymous_data_is_interchangeable_except_in_shared_memory(section, is_interchangeable):
    base, head = Side(a=[]), Side(a=["named"])
    base_data = base.add_entity("a", "$0", is_anonymous=True, section=section)
    first_data = head.add_entity("a", "$1", is_anonymous=True, section=section)
    second_data = head.add_entity("a", "$2", is_anonymous=True, section=section)
    identity = make_identity(base, head)
    assert identity.is_same_entity(base_data, first_data)
    assert identity.is_same_entity(base_data, second_data) == is_interchangeable
    assert not identity.is_same_entity(base_data, head.get_entity("a", "named"))


@pytest.mark.parametrize("keeps_base_callee", [False, True])
def test_callee_is_renamed_only_if_its_base_name_was_removed(keeps_base_callee):
    base, head = Side(a=[]), Side(a=[])
    base_callee, head_callee = base.add_entity("a", "fast", FUNCTION), head.add_entity("a", "exact", FUNCTION)
    if keeps_base_callee:
        head.add_entity("a", "fast", FUNCTION)
    assert make_identity(base, head).is_same_entity(base_callee, head_callee) == (not keeps_base_callee)


def test_extern_symbol_follows_rename_of_its_definition():
    base, head = Side(caller=[], callee=[]), Side(caller=[], callee=[])
    base_extern, head_extern = base.add_entity("caller", "helper", EXTERN), head.add_entity("caller", "triple", EXTERN)
    definitions = KernelPair(
        TargetEntity("callee", base.add_entity("callee", "helper", FUNCTION)),
        TargetEntity("callee", head.add_entity("callee", "triple", FUNCTION)),
    )
    assert not make_identity(base, head).is_same_entity(base_extern, head_extern)
    assert make_identity(base, head, [definitions]).is_same_entity(base_extern, head_extern)


def test_function_and_variable_with_same_name_are_not_same():
    base, head = Side(a=[]), Side(a=["item"])
    function = base.add_entity("a", "item", FUNCTION)
    assert not make_identity(base, head).is_same_entity(function, head.get_entity("a", "item"))


@pytest.mark.parametrize(
    ("names", "head_target", "expected"), [(["state"], "a", True), (["state"], "b", False), ([], "b", True)]
)
def test_modules_have_same_variable_copies_only_within_one_target(names, head_target, expected):
    base, head = Side(a=names), Side(**{head_target: names})
    assert make_identity(base, head).has_same_variable_copies(base.modules["a"], head.modules[head_target]) == expected
