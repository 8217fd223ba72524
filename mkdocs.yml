site_name: jaxbayes
site_description: Objective Bayesian inference in JAX

nav:
  - Getting started: index.md
  - Models:
      - Likelihoods: likelihoods.md
      - Fisher information: fisher.md
      - Priors: priors.md
  - Inference:
      - Fits and posteriors: posteriors.md
      - Conjugate updates: conjugate.md
      - Catalogues, GPUs and clusters: catalogues.md
      - Gradients: gradients.md
      - Statuses, precision and limits: statuses.md
  - Results:
      - Summaries of draws: summaries.md
      - Exact summaries: exact-summaries.md
      - Checking a model: checks.md
      - Tests of fit and correlation: tests-of-fit.md
      - Pictures: pictures.md
  - Coming from numpyro, ArviZ or SciPy: numpyro.md
  - Examples: examples.md
  - Benchmarks: benchmarks.md
  - API:
      - Models: api/models.md
      - Priors: api/priors.md
      - Fisher information: api/information.md
      - Fits and posteriors: api/inference.md
      - Conjugate updates: api/conjugate.md
      - Summaries: api/summaries.md
      - Checks: api/checks.md
      - Pictures: api/plot.md
      - Catalogues and statuses: api/core.md
  - Architecture: architecture.md

exclude_docs: |
  benchmark-table.md
  figures/*.py
  figures/*.txt
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light mode }

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.snippets: { base_path: [".", "docs"], check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: ["."]
          options:
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "!^(allows|at|bind|replace|tree_flatten|tree_unflatten)$"]
            line_length: 88
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

extra_css:
  - https://cdn.jsdelivr.net/npm/katex@0.16.47/dist/katex.min.css
  - assets/manual.css
extra_javascript:
  - https://cdn.jsdelivr.net/npm/katex@0.16.47/dist/katex.min.js
  - assets/maths.js
