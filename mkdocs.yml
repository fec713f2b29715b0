# scripts/docs.sh builds this. The site loads nothing from other hosts.
site_name: feedline
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /file-*.md
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
hooks: [docs/hooks.py]
extra_css: [site.css]
extra: {generator: false}

theme:
  name: material
  font: false
  palette: {primary: teal, accent: teal}
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/hooks.py:ConfigOptions"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            members: false
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How it works: concepts.md
  - How to:
      - Move from a DataLoader: trainers.md
      - Move from PaddleOCR: paddleocr.md
      - Write a reader or step: custom-readers.md
      - Use several GPUs: gpus.md
      - Tune a chat model: chat.md
      - Find a bad batch: debugging.md
      - Go faster: profiling.md
      - Run workers on Ray: ray.md
  - Your data:
      - Label lists and folders: data.md
      - Images: images.md
      - Text: text.md
      - Sound: audio.md
      - Video: video.md
      - Tables: tables.md
      - Record formats: formats.md
      - Remote files: remote.md
  - Reference:
      - Readers and steps: steps.md
      - Python API: api.md
      - Configs and commands: config.md
      - Training: training.md
      - Pipelines: pipelines.md
      - Guarantees: guarantees.md
      - Installing and platforms: platforms.md
      - Compiled kernels: kernels.md
      - Performance: performance.md
      - Changelog: file-CHANGELOG.md
      - Contributing: file-CONTRIBUTING.md
