#!/usr/bin/env bash
# with-crcache.sh PACKAGE FOLDER: make FOLDER a module that holds a released operator's main package, with one line and
# its import added. Run it in the module that pins the operator. `go build -overlay` cannot do this, because it refuses
# to replace files in the module cache.
set -euo pipefail
package=$1 folder=$2
root=$(cd "$(dirname "$0")/../.." && pwd)
module=github.com/watchwright/watchwright

rm -rf "$folder"
mkdir -p "$folder"
main=$(go list -f '{{.Dir}}' "$package")/main.go
sed -e "s|^import (\$|&\n\t\"$module/crcache\"|" \
	-e 's|^\tmgr, err := ctrl.NewManager(|\toptions.NewCache = crcache.New(crcache.Options{SpillDir: os.Getenv("CACHE_DIR")})\n&|' \
	"$main" >"$folder/main.go"
if [ "$(diff "$main" "$folder/main.go" | grep -c '^>')" != 2 ]; then
	echo "$main has no place for the line" >&2
	exit 1
fi

# Every dependency keeps the version that the stock build has. So the two differ in nothing else, and share what has
# been compiled.
cp go.mod "$folder/go.mod"
awk '/ \/\/ indirect$/ { print "replace", $1, "=>", $1, $2 }' go.mod >>"$folder/go.mod"
sort -u go.sum "$root/crcache/go.sum" >"$folder/go.sum"
go -C "$folder" mod edit -require="$module/crcache@v0.0.0" -replace="$module/crcache=$root/crcache"
