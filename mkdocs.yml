site_name: hrl
theme: readthedocs
hooks: [docs/site_hooks.py]
exclude_docs: "*.py"
markdown_extensions: [tables]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - Glossary: glossary.md
  - Environments:
      - environments.md
      - tasks.md
      - mazes.md
      - traffic.md
      - signals.md
      - check.md
  - Algorithms:
      - algorithms.md
      - options.md
      - on-policy.md
      - supervised.md
      - methods.md
      - papers.md
      - own-method.md
      - fast.md
      - plan.md
      - her.md
      - offline.md
      - teams.md
  - Experiments:
      - runs.md
      - sweeps.md
      - tools.md
      - plots.md
      - evaluation.md
      - pictures.md
      - export.md
      - speed.md
  - Reference:
      - flags.md
      - api.md
      - results.md
      - h-baselines.md
      - architecture.md
