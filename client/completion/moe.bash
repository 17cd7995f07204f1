# Tab completion of moe for bash. What to offer is decided by moe itself.

_moe() {
    local line=${COMP_LINE:0:COMP_POINT} also choice words
    # COMP_WORDS would be split at ":", "@" and "=", and $2, which is replaced, still is.
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    local kept=${words[-1]%"$2"}
    {
        read -r also
        while IFS=$'\t' read -r choice _; do
            COMPREPLY+=("${choice:${#kept}}")
        done
    } < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
    if [[ $also == files ]]; then
        compopt -o default
    fi
}

complete -F _moe moe
