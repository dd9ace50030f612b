site_name: tidygene
site_description: Linear and count models for every gene of a long polars frame, as tidy tables.

theme:
  name: readthedocs
  highlightjs: false  # it would come from a CDN; Pygments colours the code at build time
  navigation_depth: 2

nav:
  - index.md
  - tutorial.md
  - four-studies.md
  - How to:
      - data.md
      - quality-control.md
      - models.md
      - repeated-measures.md
      - choosing-a-test.md
      - comparisons.md
      - reporting.md
      - plots.md
      - expressions.md
  - Look up:
      - from-r.md
      - reference.md
      - methods.md
      - benchmarks.md
      - architecture.md

not_in_nav: |
  /files/

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_overloads: false
            members_order: source
            inherited_members: true
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
