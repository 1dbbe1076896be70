site_name: sweeper
site_description: Hyperparameter sweeps for continual learning
# Pages keep their file names, so that the site works from a folder, and images in HTML tags are found.
use_directory_urls: false
hooks: [manual/site.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/first-sweep.md
      - tutorials/own-method.md
      - tutorials/drifting-table.md
      - tutorials/language-model.md
  - migrating.md
  - Sweeps: [spec.md, commands.md, search.md, metrics.md, costs.md]
  - Data and problems: [data.md, time.md, growing.md, problems.md, generation.md]
  - Methods and models: [methods.md, pretrained.md, lora.md, prompts.md]
  - Results: [results.md, verdicts.md, tables.md, dashboard.md, afterwards.md, serving.md]
  - Your own code: [extending.md, plain.md, own-parts.md, debugging.md]
  - Scaling up: [gpu.md, memory.md, cluster.md, slurm.md]
  - Reference:
      - reference/keys.md
      - reference/rules.md
      - reference/benchmarks.md
      - reference/data-files.md
      - reference/methods.md
      - reference/method-notes.md
      - reference/metrics.md
      - reference/commands.md
      - reference/results.md
      - reference/models.md
      - reference/python.md
      - reference/hooks.md
      - reference/own-code.md
      - reference/storage.md
  - Evidence: [reproduction.md, thesis.md, checks.md, leaderboard.md, performance.md]
  - The project: [CHANGELOG.md, CONTRIBUTING.md, architecture.md]
