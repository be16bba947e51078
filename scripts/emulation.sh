# shellcheck shell=bash
# What the scripts that test under qemu-user share. They set `qemu` to its command, without the processor.
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/common.sh"

qemu=()
running=0
failures=0

wait_for_one() {
    wait -n || failures=$((failures + 1))
    running=$((running - 1))
}

# Arguments: a title and a command. Runs it beside the others, as many as there are jobs.
start() {
    ((running < jobs)) || wait_for_one
    (
        SECONDS=0
        quietly "${@:2}" || die "$1: failed"
        say "$1: passed in $SECONDS s"
    ) &
    running=$((running + 1))
}

finish() {
    while ((running)); do wait_for_one; done
    ((failures == 0)) || die "$failures of the emulated runs failed"
}

# Arguments: a processor, the level that Puna must choose on it, and a filter of `puna check`.
check_on() {
    local output status=0
    output=$(env -u PUNA_CPU_ISA "${qemu[@]}" -cpu "$1" "$build/puna" check --threads 2 --device CPU --filter "$3") ||
        status=$?
    echo "$output"
    ((status == 0)) || return $status
    [[ $output == *", $2" ]] || die "$1 should run the level $2"
}

# Arguments: a processor, and those for pytest. It is given a build folder whose programs start the emulator.
pytest_on() {
    local folder=$build/emulated program
    rm -rf "$folder"
    mkdir -p "$folder/tests"
    for program in "$build"/puna "$build"/tests/*; do
        [[ -f $program && -x $program ]] || continue
        printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${qemu[@]}" -cpu "$1" "$program")" \
            >"$folder/${program#"$build"/}"
        chmod +x "$folder/${program#"$build"/}"
    done
    PUNA_BUILD=$folder "$python" -m pytest -q --numprocesses "$jobs" "${@:2}"
}
