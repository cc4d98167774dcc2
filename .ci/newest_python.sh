#!/usr/bin/env bash
# Print the path of the newest Python 3 release that runs, among those on PATH and in pyenv.
shopt -s nullglob
IFS=: read -ra folders <<<"$PATH"
if command -v pyenv >/dev/null; then folders+=("$(pyenv root)"/versions/*/bin); fi
describe='import sys; v = sys.version_info
if v.releaselevel == "final": print("%d.%d.%d" % v[:3], sys.executable)'
for folder in "${folders[@]}"; do
  for python in "$folder"/python3.[1-9][0-9]; do "$python" -c "$describe" 2>/dev/null; done
done | sort -V | tail -n 1 | cut -d ' ' -f 2-
