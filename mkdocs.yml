# The site is the repository's own Markdown, so a link to the source or a picture works in both places.
site_name: widemargin
docs_dir: .
site_dir: site
exclude_docs: |
  /build/
  /dist/
  /tests/
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [docs/site.css]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc:
      toc_depth: 3
plugins:
  - same-dir
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # The estimators' parameters are written into their docstrings on import.
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            show_labels: false
            inherited_members: true
            filters: ["!^_", "!^set_.*_request$", "!^(get_metadata_routing|loss|by_name)$"]
