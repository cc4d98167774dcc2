# `make docs` builds the manual into site/. A broken link or docstring fails the build.
site_name: nearkin
site_description: Predictions from the most similar past cases, with those cases shown
strict: true
use_directory_urls: false # so that site/index.html opens from disk

theme:
  name: readthedocs
  highlightjs: false # it would be loaded from the network

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^(each|from_state|snapshot|state)$"] # for nearkin's own use
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Introduction and glossary: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Work in a browser: serve.md
      - Choose the comparables: explanations.md
      - Read and set rates: rates.md
      - Limit the neighbours: constraints.md
      - Evaluate a model: evaluation.md
      - Hand over a report: report.md
      - Choose k: tuning.md
      - Use text and vectors: text-and-vectors.md
      - Prepare data: preparing.md
      - Move from scikit-learn, FAISS or caret: migrating.md
      - Work with large tables: scale.md
      - Search on a GPU: gpu.md
  - Reference:
      - Command line: command-line.md
      - Python API: api.md
      - Files: files.md
      - Columns: columns.md
      - Auto models: auto.md
      - Plain models: models.md
      - Distances: distances.md
      - The search: search.md
      - Model files: model-format.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - Published studies: published.md
  - For maintainers:
      - Architecture: architecture.md
      - Extending: extending.md
