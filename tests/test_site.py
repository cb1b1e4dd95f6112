from tools import ROOT, public
from tools.site import links, pages, reference


def test_links_of_the_repository_lead_to_the_site_s_pages():
    readme = "[a](docs/data.md#arrays) ![b](docs/images/c.png) [d](examples/wing.py) [e](examples) [f](benchmarks)"
    assert pages.relinked(readme, ROOT, pages.DOCS) == (
        "[a](data.md#arrays) ![b](images/c.png) [d](generated/examples/wing.rst) [e](generated/examples/index.rst) f"
    )


def test_an_example_s_name_leads_to_the_gallery():
    assert pages.relinked("`examples/wing.py`", pages.DOCS, pages.DOCS).endswith("`](generated/examples/wing.rst)")


def test_code_and_outside_links_are_left_alone():
    text = "[a](https://onnx.ai) [b](#method)\n```python\nlevels[0](x)\n```\n"
    assert pages.relinked(text, ROOT, pages.DOCS) == text


def test_a_name_is_linked_by_any_form_that_means_nothing_else():
    spellings = links.spellings()
    assert spellings["NARGP"] == spellings["models.NARGP"] == "mfbo.models.NARGP"
    assert spellings["Loop.ask"] == "mfbo.Loop.ask"
    assert "ask" not in spellings


def test_a_parameter_gets_the_type_and_the_default_of_its_signature():
    name = next(name for name in public.exported() if name.path == "mfbo.fit")
    lines = name.doc.splitlines()
    reference.add_types(None, "function", name.path, name.target, None, lines)
    assert {"data : `Data`", "model : `Model`, optional", "ordered : bool, default True"} <= set(lines)


def test_no_group_of_the_reference_is_empty():
    assert all(reference.grouped().values())
