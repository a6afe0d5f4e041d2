import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PySide6.QtGui import QImage

from studio.engine.evaluate import evaluate
from studio.model.units import SIZE
from studio.ui import theme
from studio.ui.images import export_image
from tests.support.builders import chain, make_project
from tests.ui import driver

LEGEND_AND_AXIS = {"transfer", "p0", "p3", "cpu0", "cpu3", "time", "200 ms", "1,000 ms"}


def svg_texts(path):
    root = ElementTree.parse(path).getroot()
    assert not root.findall(".//{*}image")
    return {(text.text or "").strip() for text in root.findall(".//{*}text")}


def export(window, command, path):
    driver.trigger(window, "File", command)
    driver.choose_file(window, path)
    assert not window.banner.isVisible()
    return path


def test_svg_has_real_text_with_legend_and_axis(window, tmp_path):
    assert svg_texts(export(window, "Export Timeline", tmp_path / "t.svg")) >= LEGEND_AND_AXIS | {"h.6"}


def test_pdf_has_fonts_and_no_bitmap(window, tmp_path):
    content = export(window, "Export Timeline", tmp_path / "t.pdf").read_bytes()
    assert content.startswith(b"%PDF")
    assert b"/ToUnicode" in content
    assert b"/Subtype /Image" not in content


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_pdf_text_can_be_read_back(gpt2, tmp_path):
    export_image(evaluate(gpt2), tmp_path / "t.pdf")
    text = subprocess.run(["pdftotext", tmp_path / "t.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert all(label.replace(" ", "") in "".join(text.split()) for label in LEGEND_AND_AXIS)


def test_png_gives_each_partition_an_area_in_step_with_its_time(window, gpt2, tmp_path):
    image = QImage(str(export(window, "Export Timeline", tmp_path / "t.png")))
    pixels = np.frombuffer(image.constBits(), np.uint32)
    areas = np.array([(pixels == theme.partition_color(part.color).rgba()).sum() for part in gpt2.plan.partitions])
    result = evaluate(gpt2)
    times = np.array([result.source_time_us[ops].sum() for ops in result.members])
    assert areas / areas.sum() == pytest.approx(times / times.sum(), rel=0.05)
    assert (pixels == theme.now().transfer.rgba()).any()


def test_the_graph_is_exported_with_its_bytes(window, gpt2, tmp_path):
    texts = svg_texts(export(window, "Export Partition Graph", tmp_path / "g.dag.svg"))
    assert texts >= {SIZE.format(crossing.bytes) for crossing in evaluate(gpt2).placement.crossings}


def test_names_that_look_like_markup_stay_text(tmp_path):
    graph = replace(chain([10]), name="gemm<float, 4> & co")
    export_image(evaluate(make_project(graph)), tmp_path / "t.svg")
    assert "gemm<float, 4> & co" in svg_texts(tmp_path / "t.svg")
