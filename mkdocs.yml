# `make docs` builds the manual into build/manual/index.html.
site_name: scalable_agent_v2
site_dir: build/manual
use_directory_urls: false # So that the pages also open from a disk.
strict: true
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
extra_css: [manual.css]
hooks: [docs/tools/linked_files.py]
exclude_docs: tools/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - tutorial.md
  - Guides:
      - environments.md
      - suites.md
      - agents.md
      - methods.md
      - modules.md
      - writing_methods.md
      - studies.md
      - reports.md
      - looking_back.md
  - Results:
      - reproductions.md
      - results.md
      - single_tasks.md
      - performance.md
  - Running:
      - reliability.md
      - accelerators.md
      - cluster.md
  - Reference:
      - reference/flags.md
      - reference/methods.md
      - reference/hooks.md
      - architecture.md
      - from_scalable_agent.md
