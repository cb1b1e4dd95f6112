"""The manual's site. Build it with `tox -e docs`; tools/site has its parts."""

import sys
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))
setup_file = ConfigParser()
setup_file.read(ROOT / "setup.cfg", encoding="utf-8")

project = "mfbo"
release = setup_file["metadata"]["version"]

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
    "tools.site",
]
default_role = "literal"
nitpicky = True
# Quotes and dashes in prose are often meant to be typed.
smartquotes = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
# As on GitHub, "$5 and $6" is money.
myst_dmath_allow_space = False
myst_dmath_allow_digits = False

# tools.site lists the members, and writes each type beside its parameter.
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
python_maximum_signature_line_length = 400
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "generated/examples",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "tools.site.gallery.reading_order",
    "reset_modules": ("matplotlib", "tools.site.gallery.reset_reporting"),
    # `sphinx-build --tag quick` gives smaller budgets to the examples that offer them.
    "reset_argv": f"tools.site.gallery.{'quick' if 'quick' in tags else 'no'}_arguments",  # noqa: F821
    # An example's output changes with the library, and not only with its own source.
    "run_stale_examples": True,
    "parallel": True,
    "backreferences_dir": "generated/backreferences",
    "capture_repr": (),
    "download_all_examples": False,
    "remove_config_comments": True,
    "show_signature": False,
    "write_computation_times": False,
    "thumbnail_size": (480, 336),
}

html_theme = "furo"
html_title = f"mfbo {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
html_math_renderer = "mathml"
html_theme_options = {"top_of_page_buttons": [], "light_css_variables": {"code-font-size": "75%"}}
copybutton_exclude = ".linenos, .gp, .go"
