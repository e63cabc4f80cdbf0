name: envdoc
description: Run a job's command. When it fails, bisect from the last green environment to the change that broke it.
branding:
  icon: search
  color: red

inputs:
  run:
    description: The command, for bash. Install its packages in an earlier step.
    required: true
  working-directory:
    description: Where to run it.
    default: .
  python:
    description: The interpreter or environment that it uses. By default the active one, else ./.venv, else `python`.
    default: ""
  budget:
    description: How long the search may take.
    default: 30m
  options:
    description: More options for `envdoc bisect`, quoted as in a shell.
    default: ""

outputs:
  answer:
    description: After a failure, the path of a Markdown file that holds the summary.
    value: ${{ steps.bisect.outputs.answer }}

# Every value reaches a script through `env`, so none is read as code. Only the command decides
# the job's colour: the steps around it continue on error, and the last one exits as it did.
runs:
  using: composite
  steps:
    - name: Run the command
      id: command
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENVDOC_ACTION_RUN: ${{ inputs.run }}
      run: |
        # GitHub does not enforce `required`, and an empty command would be green for ever.
        if [[ -z ${ENVDOC_ACTION_RUN//[[:space:]]/} ]]; then
          echo '::error::envdoc needs a command in the input "run"'
          exit 2
        fi
        status=0
        bash -eo pipefail -c "$ENVDOC_ACTION_RUN" || status=$?
        echo "status=$status" >> "$GITHUB_OUTPUT"

    - name: Get a Python for envdoc
      id: python
      continue-on-error: true
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install envdoc apart from the job's environment
      id: envdoc
      continue-on-error: true
      shell: bash
      env:
        INTERPRETER: ${{ steps.python.outputs.python-path || 'python3' }}
        # Each command in each cell of a matrix has a green environment of its own.
        IDENTITY: |
          ${{ github.workflow }} ${{ github.job }} ${{ runner.arch }} ${{ toJSON(matrix) }}
          ${{ inputs.working-directory }} ${{ inputs.run }}
      run: |
        tool=$RUNNER_TEMP/envdoc
        if [[ ! -x $tool/bin/envdoc ]]; then
          "$INTERPRETER" -I -m venv "$tool"
          # These are meant for the job's own packages.
          unset PIP_CONSTRAINT PIP_NO_BINARY PIP_NO_DEPS PIP_PRE PIP_PREFIX PIP_REQUIRE_HASHES
          unset PIP_TARGET PIP_USER PYTHONPATH
          "$tool/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"
        fi
        key=envdoc-green-$(sha256sum <<< "$IDENTITY" | cut -c 1-16)
        echo "key=$key" >> "$GITHUB_OUTPUT"

    - name: Describe the green environment
      id: describe
      if: steps.command.outputs.status == '0' && steps.envdoc.outcome == 'success'
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENVDOC_ACTION_GREEN: ${{ runner.temp }}/${{ steps.envdoc.outputs.key }}
        ENVDOC_ACTION_PYTHON: ${{ inputs.python }}
      run: |
        mkdir -p "$ENVDOC_ACTION_GREEN"
        "$RUNNER_TEMP/envdoc/bin/envdoc" report --quick -o "$ENVDOC_ACTION_GREEN/last-green.json" \
          ${ENVDOC_ACTION_PYTHON:+"--python=$ENVDOC_ACTION_PYTHON"}
        echo "$GITHUB_RUN_ID $GITHUB_SHA" > "$ENVDOC_ACTION_GREEN/run"

    # A cache entry cannot be changed, so each run adds one, and a prefix finds the newest.
    - name: Keep it
      if: steps.describe.outcome == 'success'
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/${{ steps.envdoc.outputs.key }}
        key: ${{ steps.envdoc.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}

    - name: Fetch the last green environment
      if: steps.command.outputs.status != '0' && steps.envdoc.outcome == 'success'
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/${{ steps.envdoc.outputs.key }}
        key: ${{ steps.envdoc.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.envdoc.outputs.key }}-

    - name: Bisect
      id: bisect
      if: steps.command.outputs.status != '0' && steps.envdoc.outcome == 'success'
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENVDOC_ACTION_BUDGET: ${{ inputs.budget }}
        ENVDOC_ACTION_GREEN: ${{ runner.temp }}/${{ steps.envdoc.outputs.key }}
        ENVDOC_ACTION_OPTIONS: ${{ inputs.options }}
        ENVDOC_ACTION_PYTHON: ${{ inputs.python }}
        ENVDOC_ACTION_RUN: ${{ inputs.run }}
      run: |
        work=$(mktemp -d "$RUNNER_TEMP/envdoc-answer.XXXXXX")
        # xargs splits at spaces and heeds quotes, but expands nothing.
        xargs -r printf '%s\0' <<< "$ENVDOC_ACTION_OPTIONS" > "$work/options"
        mapfile -d '' options < "$work/options"

        repository=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
        if [[ -f $ENVDOC_ACTION_GREEN/run ]]; then
          # The report is this job's own, so --yes agrees to nothing that it has not run before.
          options+=(--good "$ENVDOC_ACTION_GREEN/last-green.json" --yes)
          read -r run commit < "$ENVDOC_ACTION_GREEN/run"
          since="The search started from [the last green run]($repository/actions/runs/$run)"
          if [[ $commit == "$GITHUB_SHA" ]]; then
            since+=", which had the same commit."
          else
            since+=". [The code has changed since]($repository/compare/$commit...$GITHUB_SHA),"
            since+=" and every trial ran today's."
          fi
        else
          since="No green run of this command is kept, so envdoc looked for a good side itself."
        fi

        "$RUNNER_TEMP/envdoc/bin/envdoc" bisect -o "$work/bisect.md" \
          "--budget=$ENVDOC_ACTION_BUDGET" ${ENVDOC_ACTION_PYTHON:+"--python=$ENVDOC_ACTION_PYTHON"} \
          "${options[@]}" -- bash -eo pipefail -c "$ENVDOC_ACTION_RUN" || true
        if [[ -s $work/bisect.md ]]; then
          # GitHub drops the whole of a summary that is over 1 MiB.
          { printf '%s\n\n' "$since"; head -c 1000000 "$work/bisect.md"; } > "$work/answer.md"
        else
          echo "envdoc stopped without an answer. The step's log says why." > "$work/answer.md"
        fi
        tee -a "$GITHUB_STEP_SUMMARY" < "$work/answer.md"
        echo "answer=$work/answer.md" >> "$GITHUB_OUTPUT"

    - name: Fail as the command did
      if: steps.command.outputs.status != '0'
      shell: bash
      env:
        STATUS: ${{ steps.command.outputs.status }}
      run: exit "$STATUS"
