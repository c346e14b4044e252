name: Landfall
description: Say what a pull request does to your GPU nodes, or run Landfall's scenarios, with no GPU
branding: {icon: anchor, color: green}

inputs:
  command:
    description: "`diff` or `run`"
    default: diff
  args:
    description: The command's paths and flags. Quotes group words, and nothing is expanded
    default: ""
  base:
    description: The commit that `diff` compares with. Make it empty if `args` names both sides
    default: ${{ github.event.pull_request.base.sha || github.event.before }}
  working-directory:
    description: Where the command runs
    default: .
  report-dir:
    description: Where the reports go, from the working directory
    default: reports/latest
  comment:
    description: "Whether to post the summary on the pull request. That needs `pull-requests: write`"
    default: "true"
  name:
    description: Tells this comment from those of the other uses of the action
    default: landfall
  token:
    description: The token that posts the comment
    default: ${{ github.token }}

outputs:
  exit-code:
    description: Landfall's exit code
    value: ${{ steps.landfall.outputs.exit-code }}
  summary:
    description: The path of the summary, in Markdown
    value: ${{ steps.landfall.outputs.summary }}

runs:
  using: composite
  steps:
    # A composite action can read its own repository and ref in `env`, but not in `run`.
    - id: release
      shell: bash
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/action/download"'

    - id: keys
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/cache-keys"'

    - id: binary
      if: steps.release.outputs.downloaded != 'true'
      uses: actions/cache/restore@v4
      with: {path: "${{ runner.temp }}/landfall/bin", key: "${{ steps.keys.outputs.binary }}"}
    - if: steps.release.outputs.downloaded != 'true' && steps.binary.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/build"'
    - if: steps.release.outputs.downloaded != 'true' && steps.binary.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with: {path: "${{ runner.temp }}/landfall/bin", key: "${{ steps.keys.outputs.binary }}"}

    - id: tools
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/landfall/cache
        key: ${{ steps.keys.outputs.tools }}
        restore-keys: ${{ steps.keys.outputs.tools-prefix }}

    # This step succeeds whatever the verdict, so that the tools are saved and the summary is posted.
    - id: landfall
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LANDFALL_CACHE_DIR: ${{ runner.temp }}/landfall/cache
        COMMAND: ${{ inputs.command }}
        ARGS: ${{ inputs.args }}
        BASE: ${{ inputs.base }}
        PULL_REQUEST_BASE: ${{ github.event.pull_request.base.sha }}
        REPORT_DIR: ${{ inputs.report-dir }}
      run: '"$GITHUB_ACTION_PATH/action/run"'

    - id: new-keys
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/cache-keys"'
    - if: steps.new-keys.outputs.tools != steps.tools.outputs.cache-matched-key
      uses: actions/cache/save@v4
      with: {path: "${{ runner.temp }}/landfall/cache", key: "${{ steps.new-keys.outputs.tools }}"}

    - if: inputs.comment == 'true' && github.event.pull_request
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        NAME: ${{ inputs.name }}
        NUMBER: ${{ github.event.pull_request.number }}
        SUMMARY: ${{ steps.landfall.outputs.summary }}
      run: '"$GITHUB_ACTION_PATH/action/comment"'

    - shell: bash
      env:
        CODE: ${{ steps.landfall.outputs.exit-code }}
      run: exit "$CODE"
