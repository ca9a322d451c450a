"""Sphinx's settings for the manual."""

import sklearn_mlem

project = "sklearn-mlem"
release = sklearn_mlem.__version__
author = copyright = "The sklearn-mlem developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": "ExampleTitleSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
    "image_srcset": ["2x"],
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
# Without a second sidebar, a full line of code fits.
html_theme_options = {"navbar_align": "left", "secondary_sidebar_items": []}
html_sidebars = {"getting_started": [], "contributing": []}
