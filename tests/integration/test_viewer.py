"""Checks the HTML report in Chromium."""

import shutil

import pytest
from helpers import compile_to, make_kernel
from playwright.sync_api import expect, sync_playwright

import sassdiff
from sassdiff.binaries.elf import Elf

pytestmark = pytest.mark.external
SELECTED_KERNEL = ".card[aria-selected=true] code"


@pytest.fixture
def open_report(tmp_path):
    """A function that opens a result in a page. A script error, dialog or network request fails the test."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        errors = []

        def load_page(result, width=1280, scheme="light"):
            (tmp_path / "r.html").write_text(result.render("html"))
            page = browser.new_page(viewport={"width": width, "height": 720}, color_scheme=scheme)
            for event in ("pageerror", "dialog"):
                page.on(event, errors.append)
            page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or errors.append(request))
            page.goto((tmp_path / "r.html").as_uri())
            return page

        yield load_page
        assert not errors


def is_in_viewport(page, selector):
    box, size = page.locator(selector).first.bounding_box(), page.viewport_size
    return (
        box["x"] >= 0
        and box["y"] >= 0
        and box["x"] + box["width"] <= size["width"] + 1
        and box["y"] + box["height"] <= size["height"] + 1
    )


def test_keyboard_controls_filter_selection_and_diff(many, open_report):
    page = open_report(many)
    page.keyboard.press("/")
    page.keyboard.type("step<59,")
    expect(page.locator("#count")).to_have_text("3 of 2,100")
    for key in ("Enter", "ArrowDown", "j", "k"):
        page.keyboard.press(key)
    assert page.locator(".card").nth(1).get_attribute("aria-selected") == "true"
    page.keyboard.press("Enter")
    expect(page.locator(".row.cursor")).to_contain_text("LDG")
    page.keyboard.press("Home")
    page.keyboard.press("n")
    expect(page.locator("#whereabouts")).to_contain_text("change 1 of")
    page.keyboard.press("p")
    assert page.locator(".row.cursor .added, .row.cursor .removed, .row.cursor .moved").count()
    page.keyboard.press("End")
    expect(page.locator(".row.cursor")).to_contain_text("EXIT")
    page.keyboard.press("s")
    expect(page.locator("#summary")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('#detail') !== null")


def test_link_and_reload_restore_kernel_and_row(many, open_report):
    page = open_report(many)
    page.select_option("#sort", "name")
    page.evaluate("document.getElementById('list').scrollTop = 62 * 900")
    page.click(".card:has-text('step<300,') >> nth=1")
    page.click(".row >> nth=3")
    link, row = page.url, page.inner_text(".row.cursor")
    for restore_page in (page.reload, lambda: (page.goto("about:blank"), page.goto(link))):
        restore_page()
        expect(page.locator(".row.cursor")).to_have_text(row, use_inner_text=True)
        assert page.inner_text(SELECTED_KERNEL) == "step<300, Checked>" and is_in_viewport(page, SELECTED_KERNEL)


def test_sorting_resets_scroll_and_back_navigation_restores_controls(many, open_report):
    page = open_report(many)
    page.select_option("#arch", "sm_90")
    page.fill("#filter", "step<5")
    page.evaluate("document.getElementById('list').scrollTop = 3000")
    page.select_option("#sort", "name")
    assert page.inner_text(".card code >> nth=0") == page.inner_text(SELECTED_KERNEL) == "step<5, Checked>"
    for text, arch, count in (("step<5", "sm_90", "111"), ("", "sm_90", "600"), ("", "", "1,800")):
        page.go_back()
        expect(page.locator("#count")).to_have_text(f"{count} of 2,100")
        assert [page.input_value(control) for control in ("#filter", "#arch", "#sort")] == [text, arch, ""]


def test_filter_matches_headline_phrases_and_group_link_opens_list(many, open_report):
    page = open_report(many)
    for phrase in ("likely neutral", "step<…, Checked>", "LDG became predicated"):
        assert phrase in page.inner_text("#opening")
        page.fill("#filter", phrase)
        assert page.inner_text("#count") == "1,800 of 2,100"
    page.fill("#filter", "nothing has this")
    page.click("#show-summary")
    page.click("[data-group] >> nth=0")
    assert page.input_value("#group") == "0" and page.locator(".card").count() > 0


@pytest.mark.parametrize("width", [380, 720, 1280])
def test_diff_fits_viewport_at_each_width(many, open_report, width):
    page = open_report(many, width)
    assert page.locator("#opening").bounding_box()["width"] > 0.7 * width
    page.click(".card >> nth=2")
    expect(page.locator(".row.cursor").first).to_be_visible()
    assert (
        is_in_viewport(page, "#code")
        and is_in_viewport(page, ".facts")
        and page.locator("#code").bounding_box()["height"] > 200
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.go_back()
    expect(page.locator("#list")).to_be_visible()


MIN_CONTRAST_SCRIPT = """() => {
  const getLuminance = (color) => color.match(/[\\d.]+/g).slice(0, 3)
    .map((channel) => channel / 255)
    .map((channel) => (channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4))
    .reduce((sum, channel, index) => sum + channel * [0.2126, 0.7152, 0.0722][index], 0);
  const getBackground = (element) => {
    const color = getComputedStyle(element).backgroundColor;
    return color.endsWith(", 0)") ? getBackground(element.parentElement) : color;
  };
  const computeContrast = (element) => {
    const ratio = (getLuminance(getComputedStyle(element).color) + 0.05) / (getLuminance(getBackground(element)) + 0.05);
    return Math.max(ratio, 1 / ratio);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return Math.min(...[...document.querySelectorAll("body *:not(script, option)")].filter(hasText).map(computeContrast));
}"""
LOOP = "__global__ void k(float* x, int n) {\n  for (int i = 0; i < n; ++i)\n    x[i * 32 + threadIdx.x] *= SCALE;\n}\n"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_diff_shows_source_loops_and_causes_with_sufficient_contrast(repo, open_report, scheme):
    repo.commit_change({"k.cu": LOOP.replace("SCALE", "0.3f")}, {"k.cu": LOOP.replace("SCALE", "0.3")})
    page = open_report(repo.diff(lines="all", whole_diffs=True), scheme=scheme)
    expect(page.locator(".row.cursor")).to_contain_text("◀ fp64")
    assert "*= 0.3" in page.inner_text("#source .linked") and "┃" in page.inner_text(".row.cursor")
    assert page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5
    page.click("#source [data-place='k.cu:2']")
    expect(page.locator("#whereabouts")).to_contain_text("k.cu:2")


def test_added_removed_ignored_and_failed_kernels_are_shown(repo, open_report):
    removed_kernel = "__global__ void gone(double* x) { *x = sqrt(*x); }"
    repo.commit_change(
        {"a.cu": make_kernel(1, "waived") + removed_kernel, "b.cu": make_kernel(name="broken")},
        {"a.cu": make_kernel(2, "waived") + make_kernel("__popc(*x)", "fresh"), "b.cu": "#error Broken."},
    )
    page = open_report(repo.diff(ignore=["waived"], whole_diffs=True))
    assert "Broken." in page.inner_text("#summary") and page.is_visible("#summary")
    page.click("#show-kernels")
    for name, label, rows in (
        ("fresh", "added", ".added"),
        ("gone", "removed", ".removed"),
        ("waived", "(ignored)", "mark"),
    ):
        page.click(f".card:has(code:text-is('{name}'))")
        assert label in page.inner_text("#about h2")
        expect(page.locator(f"#code {rows}").first).to_be_visible()


def test_identical_and_unaffected_reports_are_shown(repo, open_report):
    page = open_report(
        repo.commit_change({"k.cu": make_kernel()}, {"k.cu": make_kernel() + "//"}).diff(whole_diffs=True)
    )
    assert page.inner_text("#opening").startswith("Identical") and page.is_visible("#summary")
    page.click("#show-kernels")
    expect(page.locator("#code")).to_contain_text("Its code is the same")
    repo.commit({"README": ""})
    page = open_report(repo.diff())
    assert "unaffected" in page.inner_text("#opening") and not page.is_visible("#views")


def test_scheduling_bit_change_is_shown(tmp_path, open_report):
    base = compile_to(tmp_path / "base.cubin", make_kernel(), "-cubin", "-arch=sm_90")
    code = bytes(Elf(memoryview(base.read_bytes())).find_section(".text._Z1kPi").data)
    (tmp_path / "head.cubin").write_bytes(
        base.read_bytes().replace(code, code[:13] + bytes([code[13] ^ 2]) + code[14:])
    )
    for whole_diffs in (True, False):
        page = open_report(sassdiff.compare(base, tmp_path / "head.cubin", sassdiff.Options(whole_diffs=whole_diffs)))
        expect(page.locator(".row.cursor .added")).to_contain_text("stall")


def test_long_diff_is_complete_or_has_truncation_warning(repo, open_report):
    source = (
        "__global__ void k(float* x) {\n#pragma unroll\nfor (int i = 0; i < 600; ++i) x[i] = OPERATION(x[i + 1], i); }"
    )
    repo.commit_change(
        {"k.cu": source.replace("OPERATION", "fminf")}, {"k.cu": source.replace("OPERATION", "__fmul_rn")}
    )
    page = open_report(repo.diff())
    assert is_in_viewport(page, "#about .warn:has-text('omitted')")
    page = open_report(repo.diff(whole_diffs=True))
    page.click(".row >> nth=1")
    page.keyboard.press("End")
    expect(page.locator(".row.cursor")).to_contain_text("EXIT")
    assert "omitted" not in page.inner_text("#about")


def test_inspection_shows_findings_and_live_registers(repo, open_report):
    repo.commit({"k.cu": LOOP.replace("SCALE", "0.3")})
    page = open_report(sassdiff.inspect(None, sassdiff.Options(cwd=repo.root, archs=["90"], whole_diffs=True)))
    expect(page.locator(".row.cursor")).to_contain_text("◀ fp64")
    assert " live" in page.inner_text(".row.cursor") and "k.cu:2" in page.inner_text("#about table")


def test_user_text_is_escaped(hostile, open_report):
    page = open_report(hostile)
    assert all("<script>alert(1)</script>" in page.inner_text(selector) for selector in ("header", "#summary"))
    page.click("#show-kernels")
    for selector in ("#list", "#about", "#code"):
        expect(page.locator(selector)).to_contain_text("<script>alert(1)</script>")
    assert page.locator("script").count() == 2 and page.locator("a").count() == 0


def test_source_pane_marks_uncovered_line(repo, open_report):
    source = make_kernel("11", before="template <class T> __device__ T spare(T x) { return x * 11; }")
    repo.commit_change({"k.cu": source}, {"k.cu": source.replace("11", "12")})
    page = open_report(repo.diff(lines="all", whole_diffs=True))
    expect(page.locator("#source .uncovered")).to_have_count(1)
    expect(page.locator("#source .uncovered")).to_contain_text("spare")
