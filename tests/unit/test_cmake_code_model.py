"""Tests the reader of CMake's file API replies, and the device links that are derived from them."""

import json
from types import SimpleNamespace

import pytest
from helpers import write_files

from sassdiff.builder.kinds.cmake.code_model import CodeModel
from sassdiff.builder.kinds.cmake.links import find_device_links
from sassdiff.model.units import DeviceLink

MOCK_TREE = SimpleNamespace(
    virtualize_paths=lambda text: text.replace("/workspace/", "/.sassdiff/"), get_file_digest=lambda path: "digest"
)


def make_target(target_type, sources, artifact="", libraries=(), dependencies=(), directory="."):
    """Return a target object of the file API. The `sources` that end in `.cu` are compiled as CUDA."""
    cuda_indexes = [index for index, path in enumerate(sources) if path.endswith(".cu")]
    return {
        "type": target_type,
        "paths": {"build": directory},
        "sources": [{"path": path} for path in sources],
        "compileGroups": [{"language": "CUDA", "sourceIndexes": cuda_indexes}],
        "artifacts": [{"path": artifact}] if artifact else [],
        "dependencies": [{"id": f"{name}::@0"} for name in dependencies],
        "link": {"commandFragments": [{"role": "libraries", "fragment": fragment} for fragment in libraries]},
    }


def load_code_model(build_directory, **targets):
    entries = [{"name": name, "id": f"{name}::@0", "jsonFile": f"target-{name}.json"} for name in targets]
    replies = {f"target-{name}.json": json.dumps(target) for name, target in targets.items()}
    replies["codemodel-v2.json"] = json.dumps({"paths": {"source": "/src"}, "configurations": [{"targets": entries}]})
    write_files(build_directory / ".cmake/api/v1/reply", replies)
    return CodeModel(build_directory)


def test_cuda_sources_are_selected_by_language_in_source_order(tmp_path):
    target = make_target("STATIC_LIBRARY", ["a.cpp", "host.cpp", "lib/../b.cu", "/build/c.cu", "header.cuh"])
    target["compileGroups"] = [
        {"language": "CUDA", "sourceIndexes": [2, 3]},
        {"language": "CXX", "sourceIndexes": [1]},
        {"language": "CUDA", "sourceIndexes": [0]},
    ]
    model = load_code_model(tmp_path, lib=target)
    assert model.get_sources("lib") == ["/src/a.cpp", "/src/host.cpp", "/src/b.cu", "/build/c.cu", "/src/header.cuh"]
    assert model.get_cuda_sources("lib") == ["/src/a.cpp", "/src/b.cu", "/build/c.cu"]


def test_target_without_optional_fields_has_no_sources_or_dependencies(tmp_path):
    model = load_code_model(tmp_path, generate={"type": "UTILITY"})
    assert model.get_cuda_sources("generate") == []
    assert model.get_dependencies("generate") == []
    assert find_device_links(model, MOCK_TREE, {}) == {}


def test_dependencies_omit_unlisted_targets(tmp_path):
    app = make_target("EXECUTABLE", [], dependencies=["imported", "generate"])
    assert load_code_model(tmp_path, app=app, generate={"type": "UTILITY"}).get_dependencies("app") == ["generate"]


def test_link_order_is_sources_then_object_libraries_then_archives(tmp_path):
    object_path = f"{tmp_path}/CMakeFiles/objects.dir/objects.cu.o"
    model = load_code_model(
        tmp_path,
        first=make_target("STATIC_LIBRARY", ["first.cu"], "libfirst.a"),
        second=make_target("STATIC_LIBRARY", ["second.cu"], "libsecond.a"),
        objects=make_target("OBJECT_LIBRARY", ["objects.cu"]),
        app=make_target("EXECUTABLE", ["app.cu", object_path], libraries=["libsecond.a", "libfirst.a", "libsecond.a"]),
    )
    archs = ("sm_90",)
    assert find_device_links(model, MOCK_TREE, {"app": archs}) == {
        ("app", "/src/app.cu"): (DeviceLink("app", 0, archs=archs),),
        ("objects", "/src/objects.cu"): (
            DeviceLink("objects", 0, is_intermediate=True),
            DeviceLink("app", 1, archs=archs),
        ),
        ("second", "/src/second.cu"): (
            DeviceLink("second", 0, is_intermediate=True),
            DeviceLink("app", 2, archs=archs),
        ),
        ("first", "/src/first.cu"): (DeviceLink("first", 0, is_intermediate=True), DeviceLink("app", 3, archs=archs)),
    }


@pytest.mark.parametrize(
    "fragment", ["../lib/libk.a", "lib/libk.a", "-Wl,--whole-archive,../lib/libk.a", '"../lib/libk.a"']
)
def test_archive_path_is_resolved_to_its_target(tmp_path, fragment):
    model = load_code_model(
        tmp_path,
        k=make_target("STATIC_LIBRARY", ["k.cu"], "lib/libk.a"),
        app=make_target("EXECUTABLE", [], libraries=[fragment], directory="app"),
    )
    assert DeviceLink("app", 0) in find_device_links(model, MOCK_TREE, {})["k", "/src/k.cu"]


def test_shared_library_is_separate_link(tmp_path):
    model = load_code_model(
        tmp_path,
        k=make_target("SHARED_LIBRARY", ["k.cu"], "libk.so"),
        app=make_target("EXECUTABLE", ["app.cu"], libraries=["libk.so"]),
    )
    assert find_device_links(model, MOCK_TREE, {}) == {
        ("k", "/src/k.cu"): (DeviceLink("k", 0),),
        ("app", "/src/app.cu"): (DeviceLink("app", 0),),
    }


def test_unlinked_archive_includes_only_its_static_dependencies(tmp_path):
    model = load_code_model(
        tmp_path,
        top=make_target("STATIC_LIBRARY", ["top.cu"], dependencies=["tool", "base"]),
        base=make_target("STATIC_LIBRARY", ["base.cu"]),
        tool=make_target("EXECUTABLE", ["tool.cu"]),
    )
    assert find_device_links(model, MOCK_TREE, {}) == {
        ("top", "/src/top.cu"): (DeviceLink("top", 0),),
        ("base", "/src/base.cu"): (DeviceLink("top", 1), DeviceLink("base", 0)),
        ("tool", "/src/tool.cu"): (DeviceLink("tool", 0),),
    }


@pytest.mark.parametrize(
    ("fragment", "expected_libraries"),
    [
        ("-lcudadevrt -lcudart_static -lrt -lpthread -ldl -lm", ()),
        ("/cuda/libcudart_static.a /cuda/libcudadevrt.a /usr/lib/libz.so", ()),
        ("-lmath /opt/libvendor.a /opt/vendor.o", ("-lmath", "/opt/libvendor.a", "/opt/vendor.o")),
        ("/workspace/src/libvendor.a", ("/.sassdiff/src/libvendor.a digest",)),
    ],
)
def test_link_lists_external_libraries_that_may_contain_device_code(tmp_path, fragment, expected_libraries):
    model = load_code_model(tmp_path, app=make_target("EXECUTABLE", ["app.cu"], libraries=[fragment]))
    assert find_device_links(model, MOCK_TREE, {}) == {
        ("app", "/src/app.cu"): (DeviceLink("app", 0, expected_libraries),)
    }
