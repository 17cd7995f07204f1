#compdef moe
# Tab completion of moe for zsh. What to offer is decided by moe itself.

local -a lines choices
lines=("${(@f)$(${~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
choices=(${${${lines[2,-1]//:/\\:}%$'\t'}/$'\t'/:})
case $lines[1] in
files) compset -P '--*='; _files ;;
*) _describe moe choices -M 'm:{a-zA-Z}={A-Za-z}' ;;
esac
