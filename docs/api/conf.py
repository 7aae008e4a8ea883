project = "meshgraph"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_typehints = "description"
napoleon_custom_sections = ["Shapes"]
napoleon_use_ivar = True
