name: sassdiff
description: Report whether a pull request changes the GPU machine code, in which kernels, and how.

inputs:
  args:
    description: Additional options for sassdiff, such as "--arch sm_90".
    default: ""
  gate:
    description: When a change or an error fails the job. Use "always", "never", or "claimed" for pull requests that claim to be neutral.
    default: always
  label:
    description: The label with which a pull request claims to be neutral.
    default: sass-neutral
  trailer:
    description: The commit trailer with which a pull request claims to be neutral.
    default: SASS-Neutral
  comment:
    description: Whether to keep a comment on the pull request up to date.
    default: "true"
  base:
    description: The revision whose merge base with the head is compared. The default comes from the event.
    default: ""
  head:
    description: The revision to compare. The default comes from the event.
    default: ""
  extras:
    description: Extras to install, such as "numba,triton".
    default: ""
  name:
    description: The name of the artifact, the cache and the comment. Each use in a workflow needs a different name.
    default: sassdiff
  working-directory:
    description: The directory of the checkout to run in.
    default: .
  token:
    description: The token for fetching history and commenting. The build step does not receive it.
    default: ${{ github.token }}

outputs:
  verdict:
    description: The verdict, which is "identical", "equivalent", "changed" or "error".
    value: ${{ steps.compare.outputs.verdict }}
  passed:
    description: Whether the gate passes, as "true" or "false".
    value: ${{ steps.compare.outputs.passed }}
  changed-targets:
    description: The targets with changed, added or removed kernels, as a JSON array.
    value: ${{ steps.compare.outputs.changed-targets }}
  benchmark-targets:
    description: The targets with a kernel whose impact is likely slower or inconclusive, as a JSON array.
    value: ${{ steps.compare.outputs.benchmark-targets }}
  uncovered-line-count:
    description: The number of edited device lines that are in no compared kernel. It is empty if a target failed.
    value: ${{ steps.compare.outputs.uncovered-line-count }}
  sarif:
    description: The path of the SARIF report, for github/codeql-action/upload-sarif.
    value: ${{ steps.compare.outputs.sarif }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        # numba-cuda has no build for Python 3.15.
        python-version: ${{ contains(inputs.extras, 'numba') && '3.14' || '3.15' }}
        update-environment: false

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        # A Python that was not put on PATH does not find its own libpython, so it runs through a script that does.
        venv=$RUNNER_TEMP/sassdiff-venv
        libraries=$(dirname "$(dirname "$PYTHON")")/lib
        LD_LIBRARY_PATH=$libraries "$PYTHON" -I -m venv --clear "$venv"
        ln -sf "$PYTHON" "$venv/bin/python3"
        rm "$venv/bin/python"
        {
          echo '#!/usr/bin/env bash'
          printf 'export LD_LIBRARY_PATH=%q' "$libraries"
          # shellcheck disable=SC2016
          printf '${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\nexec %q "$@"\n' "$venv/bin/python3"
        } > "$venv/bin/python"
        chmod +x "$venv/bin/python"
        "$venv/bin/python" -I -m pip install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    # -I keeps the checkout, which a pull request controls, off the import path.
    - id: resolve
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        SASSDIFF_BASE: ${{ inputs.base }}
        SASSDIFF_HEAD: ${{ inputs.head }}
        SASSDIFF_GATE: ${{ inputs.gate }}
        SASSDIFF_LABEL: ${{ inputs.label }}
        SASSDIFF_TRAILER: ${{ inputs.trailer }}
        SASSDIFF_TOKEN: ${{ inputs.token }}
      run: '"$RUNNER_TEMP/sassdiff-venv/bin/python" -I -m sassdiff.ci resolve'

    - id: cache
      uses: actions/cache/restore@v6
      continue-on-error: true
      with:
        path: ${{ runner.temp }}/sassdiff-cache/entries
        key: ${{ inputs.name }}-${{ runner.arch }}-${{ steps.resolve.outputs.head }}
        restore-keys: |
          ${{ inputs.name }}-${{ runner.arch }}-${{ steps.resolve.outputs.base }}
          ${{ inputs.name }}-${{ runner.arch }}-

    - id: compare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        SASSDIFF_BASE: ${{ steps.resolve.outputs.base }}
        SASSDIFF_HEAD: ${{ steps.resolve.outputs.head }}
        SASSDIFF_ERROR: ${{ steps.resolve.outputs.error }}
        SASSDIFF_ARGS: ${{ inputs.args }}
        SASSDIFF_CACHE_DIR: ${{ runner.temp }}/sassdiff-cache
        SASSDIFF_REPORTS: ${{ runner.temp }}/sassdiff-reports
      run: '"$RUNNER_TEMP/sassdiff-venv/bin/python" -I -m sassdiff.ci compare'

    # Saved here, not when the job ends: that happens only if the gate passes.
    - uses: actions/cache/save@v6
      continue-on-error: true
      if: steps.cache.outputs.cache-hit != 'true'
      with:
        path: ${{ runner.temp }}/sassdiff-cache/entries
        key: ${{ inputs.name }}-${{ runner.arch }}-${{ steps.resolve.outputs.head }}

    # It fails on Enterprise Server, which must not skip the comment and the gate.
    - uses: actions/upload-artifact@v7
      continue-on-error: true
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/sassdiff-reports
        overwrite: true

    - id: comment
      if: inputs.comment == 'true'
      shell: bash
      env:
        SASSDIFF_NAME: ${{ inputs.name }}
        SASSDIFF_REPORTS: ${{ runner.temp }}/sassdiff-reports
        SASSDIFF_TOKEN: ${{ inputs.token }}
      run: '"$RUNNER_TEMP/sassdiff-venv/bin/python" -I -m sassdiff.ci comment'

    - id: gate
      shell: bash
      env:
        SASSDIFF_GATED: ${{ steps.resolve.outputs.gated }}
        SASSDIFF_PASSED: ${{ steps.compare.outputs.passed }}
        SASSDIFF_VERDICT: ${{ steps.compare.outputs.verdict }}
      run: '"$RUNNER_TEMP/sassdiff-venv/bin/python" -I -m sassdiff.ci gate'
