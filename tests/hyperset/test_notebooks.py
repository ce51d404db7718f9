"""Runs the example notebooks unmodified, in a real kernel."""

import re

import nbformat
from nbclient import NotebookClient

from tests.support import ROOT, build_environment


def test_notebooks_run_and_recover_the_ground_truth(local, tmp_path):
    notebook = nbformat.v4.new_notebook()  # one kernel for both, so that torch loads once
    for path in sorted(ROOT.glob("examples/*.ipynb")):
        notebook.cells += [nbformat.v4.new_code_cell("%reset -f"), *nbformat.read(path, 4).cells]
    client = NotebookClient(notebook, kernel_name="python3")
    update_display = client._update_display_id
    display_updates = []

    def record_display_update(display_id, message):
        display_updates.append(message)
        update_display(display_id, message)

    client._update_display_id = record_display_update
    client.km = client.create_kernel_manager()
    client.km.transport = "ipc"
    client.km.ip = str(tmp_path / "k")
    client.execute(cwd=tmp_path, env=build_environment(local) | {"IPYTHONDIR": str(tmp_path)})

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    output_text = "\n".join(
        output.get("text") or "\n".join(output.data.values()) for output in outputs
    )
    assert "{'pasta': 'Italian', 'salad': 'Sweet', 'soup': 'Japanese'}" in output_text
    assert output_text.count("<strong>This model is") == 2
    recall, precision = map(
        int, re.search(r"Recall (\d+)%, precision (\d+)%", output_text).groups()
    )
    assert recall > 70
    assert precision > 25  # five times the fraud rate
    assert any("<progress" in str(message["content"]) for message in display_updates)
    assert "<progress" not in output_text
    assert not local.home.exists()
