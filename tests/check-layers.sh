#!/bin/sh
# Given the source folders in order, fails if any includes a header from a later one.
status=0
while [ $# -gt 1 ]; do
    folder=$1
    shift
    for later; do
        if grep -rn "#include \"$later/" "$folder"; then
            echo "$folder/ must not include from $later/" >&2
            status=1
        fi
    done
done
exit $status
