# Turns the --help of moed, or of each of moe's verbs, into the part of a manual page that lists them.

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    while (match(text, /`[^`]*`/))
        text = substr(text, 1, RSTART - 1) "\\fB" substr(text, RSTART + 1, RLENGTH - 2) "\\fP" substr(text, RSTART + RLENGTH)
    return (text ~ /^[.']/ ? "\\&" : "") text
}

/^Usage: moe / { print ".SS " roff(substr($0, 8)); prose = 1; next }
/^Flags:/ || /^  -h, --help/ || /^$/ { next }
/^  -/ {
    match($0, /^  (-., )?--[^ ]+( [^a-z ]+( |$))?/)
    flag = substr($0, 3, RLENGTH - 2)
    help = substr($0, RLENGTH + 1)
    sub(/ +$/, "", flag)
    sub(/^ +/, "", help)
    if (flag !~ /,$/)
        print ".TP\n.B " roff(flag) "\n" roff(help)
    next
}
prose { print roff($0) }
