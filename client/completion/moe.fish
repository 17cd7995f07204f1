# Tab completion of moe for fish. What to offer is decided by moe itself.

function __moe_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l word (commandline --current-token --cut-at-cursor)
    set -l lines ($words[1] __complete $words[2..] "$word" 2>/dev/null)
    if test "$lines[1]" = files
        set -l flag (string match --regex -- '^--[^=]*=' "$word")
        set -l path (string replace --regex -- '^--[^=]*=' '' "$word")
        string join \n -- "$flag"(__fish_complete_path "$path")
    end
    string join \n -- $lines[2..]
end

complete --command moe --no-files --arguments '(__moe_complete)'
