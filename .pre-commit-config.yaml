repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        pass_filenames: false
        files: \.(py|toml)$
      - id: unit-tests
        name: unit tests
        entry: make test-quick
        language: system
        pass_filenames: false
        files: ^(src|tests)/
