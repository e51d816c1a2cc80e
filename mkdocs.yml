site_name: nllfit
site_description: Predict the whole distribution of a quantity from a table.
use_directory_urls: false  # So that the built site also opens from a folder.
hooks: [docs/theme/hooks.py]
exclude_docs: "*.py\n__pycache__/"
extra_css: [theme/style.css, theme/code.css]
watch: [README.md, src]

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host. Pygments colours the code instead.
  navigation_depth: 2

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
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
            show_labels: false
            show_if_no_docstring: true
            show_attribute_values: false
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}

nav:
  - Home: index.md
  - Start:
      - choosing.md
      - coming-from.md
      - tutorial.md
  - Guides:
      - guides/claims.md
      - guides/centiles.md
      - guides/stock.md
      - guides/extremes.md
      - guides/longitudinal.md
  - Models:
      - families.md
      - formulas.md
      - smooths.md
      - mixed.md
      - boosting.md
      - networks.md
      - gaussian-processes.md
      - series.md
      - function.md
      - own-family.md
  - Results:
      - uncertainty.md
      - questions.md
      - checking.md
      - combining.md
      - saving.md
      - trouble.md
  - Reference:
      - data.md
      - large-data.md
      - command-line.md
      - scikit-learn.md
      - api.md
      - benchmarks.md
      - architecture.md
      - engine.md
