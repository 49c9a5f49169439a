site_name: tensorcas
site_description: A checkpoint store for PyTorch
site_dir: build/site
use_directory_urls: false # So that the site also works from the disk.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - install.md
      - tutorial.md
  - Checkpoints:
      - python.md
      - training.md
      - gpu.md
      - runs.md
      - retention.md
      - organising.md
      - comparing.md
      - files.md
      - backups.md
      - damage.md
  - Frameworks:
      - transformers.md
      - pretrained.md
      - accelerate.md
      - lightning.md
      - libtorch.md
      - cpp.md
  - Many machines:
      - many-machines.md
      - buckets.md
      - following.md
      - sizing.md
  - torch.compile:
      - compile-cache.md
      - compiled-code.md
  - Debugging:
      - capture.md
      - divergence.md
  - Reference:
      - Python API:
          - api.md
          - api-results.md
          - api-frameworks.md
          - api-compile.md
          - api-debugging.md
      - command-line.md
      - glossary.md
      - guarantees.md
      - benchmarks.md
      - CHANGELOG.md
  - Internals:
      - CONTRIBUTING.md
      - architecture.md
      - decisions.md
      - format.md
      - protocol.md
      - gpu-internals.md

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  icon:
    logo: material/database
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [tools/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # It reads the source, and so need not import PyTorch.
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
