#!/usr/bin/env bash
# Copies the console's Markdown parser and sanitizer from npm, with their licences.
# To upgrade them, change the versions here and run it.
set -euo pipefail
vendor="$(cd "$(dirname "$0")/.." && pwd)/rayagent/serve/console/static/vendor"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
mkdir -p "$vendor"

copy() {
    local name=$1 version=$2 module=$3
    tar --extract --directory "$work" --file "$work/$(cd "$work" && npm pack --silent "$name@$version")"
    # The source map is not shipped.
    grep -v '^//# sourceMappingURL=' "$work/package/$module" >"$vendor/$name.js"
    cp "$work/package/LICENSE" "$vendor/$name.LICENSE"
}

copy marked 18.4.5 lib/marked.esm.js
copy dompurify 3.5.2 dist/purify.es.mjs
