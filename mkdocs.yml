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
  - toc:
      toc_depth: 3
plugins:
  - same-dir
  - search
