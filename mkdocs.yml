# The manual as a site. Zensical, the successor of Material for MkDocs, reads this file.
site_name: oocmkl
site_description: Support vector machines that learn their kernel, on data larger than memory

theme:
  font: false  # so that the site fetches nothing
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [wide.css]

nav:
  - Start: index.md
  - Tutorials:
      - A large table: tutorials/large-table.md
      - Several views: tutorials/several-views.md
  - Guides:
      - guides/methods.md
      - guides/kernels.md
      - guides/tuning.md
      - guides/tasks.md
      - guides/interpreting.md
      - guides/large-jobs.md
  - Reference:
      - reference/parameters.md
      - reference/api.md
      - reference/command-line.md
      - reference/data.md
      - reference/performance.md
      - reference/limits.md
  - Internals:
      - internals/architecture.md
      - internals/mathematics.md
      - internals/defaults.md
      - internals/formats.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The estimators' docstrings are put together from their parameters on import.
            force_inspection: true
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}  # It cannot follow re-exported classes.
            docstring_section_style: list
            members: false
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_source: false
