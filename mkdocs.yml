# Zensical's settings. `make docs` builds the site into site/, and fails on a broken link.
site_name: rayagent

theme:
  font: false  # Or each page would fetch its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^(_|model_config$|model_post_init$)"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start: [index.md, tutorial.md]
  - Build an agent:
      - agents/turns.md
      - agents/tools.md
      - agents/models.md
      - agents/instructions.md
      - agents/typed-output.md
      - agents/testing.md
      - Safe writes:
          - agents/approvals.md
          - agents/unknown-outcomes.md
          - agents/once-per.md
      - More tools:
          - agents/mcp.md
          - agents/workspace.md
          - agents/shell.md
          - agents/code-mode.md
          - agents/slow-tools.md
          - agents/timers.md
      - More than one conversation:
          - agents/sub-agents.md
          - agents/handoffs.md
          - agents/forks.md
      - Towards production:
          - agents/credentials.md
          - agents/local-and-ray.md
  - Serve it:
      - serving/http.md
      - serving/python-client.md
      - serving/clients.md
      - serving/applications.md
      - serving/console.md
  - Run tenants:
      - tenants/access.md
      - tenants/secrets.md
      - tenants/quotas.md
      - tenants/finding.md
      - tenants/webhook.md
      - tenants/erasing.md
  - Operate:
      - operating/deploying.md
      - operating/stores.md
      - operating/sizing.md
      - operating/upgrades.md
      - operating/monitoring.md
  - Rollouts:
      - rollouts/batches.md
      - rollouts/training-data.md
  - Migrate:
      - migrating/frameworks.md
      - migrating/conversations.md
      - migrating/from-0.1.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - reference/http.md
      - reference/protocols.md
      - reference/events.md
      - reference/limits.md
      - reference/tools.md
      - reference/models.md
      - reference/retries.md
      - reference/compaction.md
      - guarantees.md
      - performance.md
      - architecture.md
      - format.md
